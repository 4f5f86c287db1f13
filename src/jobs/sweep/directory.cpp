#include "jobs/sweep/directory.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>

#include "base/name_words.h"
#include "base/text.h"
#include "jobs/sweep/plan.h"
#include "run/files/layout.h"

namespace lockstep::sweep {
namespace {

bool is_numbered(std::string_view name, std::string_view prefix) {
  return name.starts_with(prefix) && parse_int(name.substr(prefix.size()));
}

bool is_reserved_name(const std::string& name) {
  return is_listed(name, "leaderboard.csv best.sh") || name == run_file::kReport ||
         name == run_file::kSummary || name == run_file::kMetrics || is_numbered(name, "trial-") ||
         is_numbered(name, "job-");
}

}  // namespace

void check_sweep_directory(const Path& root) {
  std::error_code absent;
  if (exists(root, absent) && !is_directory(root, absent)) {
    throw UsageError(root.string() + " is not a directory", "give another --sweep-dir");
  }
  std::vector<std::string> found;
  for (const Path& entry : std::filesystem::directory_iterator(root, absent)) {
    if (is_reserved_name(entry.filename())) found.push_back(entry.filename());
  }
  // Asked last: a sweep that is just starting writes sweep.json before any of those.
  if (is_sweep_directory(root)) {
    (void)read_plan(root);
    return;
  }
  if (found.empty()) return;
  std::ranges::sort(found);
  found.resize(std::min<std::size_t>(found.size(), 5));
  throw UsageError(fmt::format("{} has {}, but no sweep.json to show that a sweep wrote there",
                               root.string(), join(found, ", ")),
                   "give another --sweep-dir; or, if this was a sweep, restore its sweep.json");
}

}  // namespace lockstep::sweep
