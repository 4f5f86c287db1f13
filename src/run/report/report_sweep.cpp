#include <fmt/format.h>
#include <lockstep/error.h>

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "run/files/json_file.h"
#include "run/files/run_state.h"
#include "run/report/report_data.h"

namespace lockstep::report {
namespace {

using Json = nlohmann::json;

constexpr int kSweepFormat = 1;
constexpr std::size_t kMostTrialsWithCurves = 200;

/// The columns are known by their places, since a parameter may have any name.
Json read_leaderboard(const Path& file, std::size_t parameters) {
  Json trials = Json::array();
  bool is_header = true;
  read_records(file, [&](const std::vector<std::string>& cells) {
    if (cells.size() != parameters + 6) {
      throw UsageError(fmt::format("{} does not have the columns of this sweep", file.string()),
                       "run the sweep's command again, which writes it anew");
    }
    if (std::exchange(is_header, false)) return;
    auto cell = cells.begin();
    Json trial = {{"number", cell_text(*cell++)}, {"values", Json::array()}};
    for (std::size_t i = 0; i < parameters; ++i) trial["values"].push_back(cell_text(*cell++));
    if (const auto value = parse_double(cell_text(*cell++))) trial["value"] = number(*value);
    for (const char* const key : {"status", "step", "cause", "run_dir"}) {
      trial[key] = cell_text(*cell++);
    }
    trials.push_back(trial);
  });
  return trials;
}

std::string read_best_command(const Path& file) {
  if (std::error_code absent; !is_regular_file(file, absent)) return "";
  const std::string script = read_file(file, std::size_t{16} << 20U);
  std::string_view rest = script;
  while (rest.starts_with('#')) rest.remove_prefix(std::min(rest.find('\n'), rest.size() - 1) + 1);
  return std::string(trim(rest));
}

}  // namespace

Json describe_sweep(const Path& directory) {
  Json sweep;
  read_json_file(directory / "sweep.json", kSweepFormat, [&](const Json& json) {
    for (const char* const key : {"name", "metric", "mode"}) {
      sweep[key] = json.at(key).get<std::string>();
    }
    sweep["parameters"] = Json::array();
    for (const Json& parameter : json.at("parameters")) {
      const Json range = parameter.value("range", Json());
      sweep["parameters"].push_back({{"name", parameter.at("name").get<std::string>()},
                                     {"log", range.is_object() && range.value("log", false)}});
    }
  });
  if (sweep.is_null()) return sweep;
  sweep["trials"] = read_leaderboard(directory / "leaderboard.csv", sweep["parameters"].size());
  sweep["best_command"] = read_best_command(directory / "best.sh");

  std::vector<Path> run_dirs;
  for (Json& trial : sweep["trials"]) {
    const Path run_dir = directory / trial["run_dir"].get<std::string>();
    if (run_dirs.size() == kMostTrialsWithCurves || !is_run_directory(run_dir)) continue;
    trial["run"] = run_dirs.size();
    run_dirs.push_back(run_dir);
  }
  Json runs = describe_runs(run_dirs);
  for (const Json& trial : sweep["trials"]) {
    if (trial.contains("run")) runs[trial["run"].get<std::size_t>()]["name"] = trial["run_dir"];
  }
  return {{"title", directory_name(directory)}, {"sweep", sweep}, {"runs", runs}};
}

}  // namespace lockstep::report
