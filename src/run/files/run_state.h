#pragma once
#include <optional>
#include <string>
#include <vector>

#include "base/os/files.h"
#include "run/files/lock_state.h"
#include "run/files/summary.h"

/// Finding runs, and telling from outside whether one is alive. Nothing here changes a file.
namespace lockstep {

/// Whether the directory has any of a run's files.
[[nodiscard]] bool is_run_directory(const Path& directory);

/// Throws UsageError unless it is one, naming the runs beneath it if there are any.
void check_run_directory(const Path& directory);

/// The directory if it is a run's, or else those up to three levels beneath it, in order of name.
[[nodiscard]] std::vector<Path> find_runs(const Path& directory);

/// Its own name, also if it is given as "." or with a slash at its end.
[[nodiscard]] std::string directory_name(const Path& directory);

/// `run_dir`, then the directories of its program's later calls of `fit`.
[[nodiscard]] std::vector<Path> fits_of(const Path& run_dir);

/// The first of those that has not finished, or else the last.
[[nodiscard]] Path current_fit(const Path& run_dir);

/// What can be seen of a run's life. Times are Unix seconds.
struct LifeSigns {
  LockState lock{};
  double locked_at = 0;
  double written_at = 0;  ///< Of the newest among the files that a live run writes.
  std::optional<RunSummary> summary{};
  double summary_at = 0;
  double now = 0;
};

struct RunState {
  /// "running", "finished", "stopped" or "failed"; "lost" if it is gone without a summary, and
  /// "unknown" if it has neither that nor a lock file, as another program's directory.
  std::string status{};
  bool alive = false;   ///< A program may live on after its training has ended.
  bool certain = true;  ///< False if `alive` is a guess from how lately the run wrote.
  std::string holder{};
  double silent_seconds = 0;
  std::optional<RunSummary> summary{};  ///< Never that of an earlier start.
};

[[nodiscard]] RunState diagnose_life(const LifeSigns& signs);

/// Cheap, whatever the run's size. A summary that cannot be read counts as none.
[[nodiscard]] RunState read_run_state(const Path& run_dir);

}  // namespace lockstep
