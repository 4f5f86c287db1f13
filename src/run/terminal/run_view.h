#pragma once
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "run/files/failures.h"
#include "run/files/run_info.h"
#include "run/files/run_state.h"
#include "run/report/curve.h"

namespace lockstep {

/// A run as its files show it, live or ended. What they lack is empty.
struct RunView {
  Path directory{};
  RunState state{};
  RunInfo info{};
  Curves curves{};
  std::vector<SystemSample> samples{};
  std::vector<Setback> setbacks{};
  std::vector<std::string> problems{};  ///< One for each file that could not be read.

  [[nodiscard]] double seconds_run() const {
    return running_seconds(info.starts, samples, setbacks);
  }
  [[nodiscard]] std::int64_t step() const;
  [[nodiscard]] std::optional<std::int64_t> total_steps() const;
  [[nodiscard]] std::optional<int> world_size() const;
  /// Of `info.starts`: neither the first, nor a repeat of the finished run, which took no step.
  [[nodiscard]] bool is_restart(std::size_t start) const;
  [[nodiscard]] std::int64_t restarts() const;
  /// The last value of each.
  [[nodiscard]] std::map<std::string, double> metrics() const;
  /// The summary's, or else the latest.
  [[nodiscard]] std::optional<double> samples_per_second() const;
  /// Of a running run, at its newest start's pace, which includes validation and saving.
  [[nodiscard]] std::optional<double> seconds_left() const;
};

/// Changes no file, and throws for none.
[[nodiscard]] RunView view_run(const Path& run_dir);

/// What `lockstep status` prints, with no newline at its end.
[[nodiscard]] std::string format_status(const RunView& run);
[[nodiscard]] std::string format_status_json(const RunView& run);
/// A table of several runs, a line each.
[[nodiscard]] std::string format_run_list(const std::vector<RunView>& runs);
/// The status, and in a few words how it is known.
[[nodiscard]] std::string describe_state(const RunState& state);

}  // namespace lockstep
