#pragma once
#include <cstdint>
#include <string>
#include <vector>

#include "base/os/files.h"
#include "run/files/run_info.h"

/// failures.jsonl: the failures that a job has come through by itself.
namespace lockstep {

struct Setback {
  double time = 0;  ///< Unix seconds, when training went on.
  std::string cause{};
  std::int64_t resumed_step = 0;
  std::int64_t steps_lost = 0;
  double seconds_lost = 0;  ///< From the work that was last saved until training went on.
};

/// For a start that follows a failure, before it has changed the run. Throws Error.
void record_setback(const Path& run_dir, const std::string& cause, std::int64_t resumed_step);
/// Lines that are damaged are passed over.
[[nodiscard]] std::vector<Setback> read_setbacks(const Path& run_dir);

/// The time of all starts, with the waits after failures but not those between jobs.
[[nodiscard]] double running_seconds(const std::vector<RunStart>& starts,
                                     const std::vector<SystemSample>& samples,
                                     const std::vector<Setback>& setbacks);
/// From 0 to 1.
[[nodiscard]] double useful_share(const std::vector<Setback>& setbacks, double running_seconds);
/// A line for all, and one for each of the latest. None if there are none.
[[nodiscard]] std::vector<std::string> describe_setbacks(const std::vector<Setback>& setbacks,
                                                         double running_seconds);

}  // namespace lockstep
