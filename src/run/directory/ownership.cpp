#include "run/directory/ownership.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>

#include "base/text.h"
#include "run/checkpoints/catalog.h"
#include "run/files/layout.h"
#include "run/files/lock_state.h"
#include "run/files/run_info.h"

namespace lockstep {
namespace {

bool has_run_info(const Path& directory) {
  try {
    return read_run_info(directory).has_value();
  } catch (const UsageError&) {  // Another program's run.json.
    return false;
  }
}

bool holds_checkpoints(const Path& directory) {
  std::error_code absent;
  if (!is_directory(directory, absent)) return false;
  return std::ranges::any_of(list_names(directory), [](const std::string& name) {
    return step_of_name(name).has_value();
  });
}

// A copy may lack the hidden lock file, and a run that never began has nothing else.
bool is_a_runs(const Path& directory) {
  const LockState lock = look_at_lock(directory);
  return lock.held || lock.holder.starts_with("pid ") || has_run_info(directory) ||
         holds_checkpoints(directory / run_file::kCheckpoints);
}

}  // namespace

void check_may_hold_run(const Path& directory) {
  if (is_taken(directory / "sweep.json")) {
    throw UsageError(
        fmt::format("{} is a sweep's directory, and cannot also be a run's", directory.string()),
        "give the run a --run-dir of its own");
  }
  if (holds_checkpoints(directory)) {
    throw UsageError(fmt::format("{} holds a run's checkpoints, and is no run directory itself",
                                 directory.string()),
                     "give the directory above it, or a new one");
  }
  std::vector<std::string> in_the_way;
  for (const char* const name : run_file::kReplaced) {
    std::error_code absent;
    const bool is_bare_lock =
        name == std::string_view(run_file::kLock) && is_empty(directory / name, absent);
    if (is_taken(directory / name) && !is_bare_lock) in_the_way.emplace_back(name);
  }
  if (in_the_way.empty() || is_a_runs(directory)) return;
  throw UsageError(fmt::format("{} is not a run directory, and a run would replace its {}",
                               directory.string(), join(in_the_way, ", ")),
                   "choose another --run-dir, or move those files");
}

}  // namespace lockstep
