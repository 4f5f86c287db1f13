#include "run/report/report.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <nlohmann/json.hpp>
#include <set>

#include "base/text.h"
#include "base/version.h"
#include "run/files/json_file.h"
#include "run/files/output_file.h"
#include "run/files/run_state.h"
#include "run/loggers/provenance.h"
#include "run/report/report_data.h"

namespace lockstep {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kMostRuns = 1000;

std::vector<Path> list_runs(const std::vector<Path>& directories) {
  std::vector<Path> runs;
  std::set<Path> seen;
  for (const Path& directory : directories) {
    const std::vector<Path> found = find_runs(directory);
    if (found.empty()) check_run_directory(directory);
    for (const Path& run : found.empty() ? std::vector{directory} : found) {
      for (const Path& fit : fits_of(run)) {
        if (seen.insert(weakly_canonical(fit)).second) runs.push_back(fit);
      }
    }
  }
  if (runs.size() > kMostRuns) {
    throw UsageError(
        fmt::format("there are {} runs, and a report takes {}", runs.size(), kMostRuns),
        "name fewer directories");
  }
  return runs;
}

Json describe(const std::vector<Path>& directories) {
  if (directories.size() == 1) {
    if (Json sweep = report::describe_sweep(directories[0]); !sweep.is_null()) return sweep;
  }
  const Json runs = report::describe_runs(list_runs(directories));
  return {{"title", runs.size() == 1 ? runs[0]["name"] : Json(count_of(std::ssize(runs), "run"))},
          {"runs", runs}};
}

/// With no '<' in it, no text can end the script element that holds the data.
std::string page_with(const Json& data) {
  std::string text;
  for (const char letter : json_line(data)) {
    text += letter == '<' ? std::string_view("\\u003c") : std::string_view(&letter, 1);
  }
  constexpr std::string_view kPlace = "{{data}}";
  std::string page(report::page_template());
  return page.replace(page.find(kPlace), kPlace.size(), text);
}

bool is_report(const InputFile& file) {
  return file.read(1024).find("<title>lockstep report</title>") != std::string::npos;
}

}  // namespace

void write_report(const std::vector<Path>& directories, const Path& output, bool force) {
  const OutputFile file(output, {"an earlier report", is_report}, force);
  Json data = describe(directories);
  data["version"] = version();
  data["time"] = unix_seconds();
  file.write(page_with(data));
}

}  // namespace lockstep
