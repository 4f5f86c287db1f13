#pragma once
#include <cstdint>
#include <string>
#include <vector>

#include "base/os/files.h"

/// failures.jsonl: the failures that a job has come through by itself.
namespace lockstep {

struct Setback {
  double time = 0;  ///< Unix seconds, when training went on.
  std::string cause{};
  std::int64_t resumed_step = 0;
  std::int64_t steps_lost = 0;
  double seconds_lost = 0;  ///< From the work that was last saved until training went on.
  double seconds_kept = 0;  ///< Of the start that failed.
};

/// For a start that follows a failure, before it has changed the run. Throws Error.
void record_setback(const Path& run_dir, const std::string& cause, std::int64_t resumed_step);
/// Lines that are damaged are passed over.
[[nodiscard]] std::vector<Setback> read_setbacks(const Path& run_dir);

/// From 0 to 1, for a run that has trained since the last of them `until` then.
[[nodiscard]] double useful_share(const std::vector<Setback>& setbacks, double until);
/// A line for all, and one for each of the latest. None if there are none.
[[nodiscard]] std::vector<std::string> describe_setbacks(const std::vector<Setback>& setbacks,
                                                         double until);

}  // namespace lockstep
