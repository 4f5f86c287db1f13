#pragma once
#include <lockstep/limits.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "base/os/environment.h"
#include "base/os/files.h"
#include "cluster/plan/gpus.h"
#include "cluster/plan/plan.h"

namespace lockstep {

/// What the user asks of the ranks. The Trainer options of the same names say what each means.
struct RuntimeOptions {
  DeviceRequest gpus{};
  LaunchRequest launch{};
  std::optional<int> threads{};
  bool deterministic = false;
  bool saves_memory = false;  ///< The strategy shards something.
  Seconds timeout{600};
  Seconds grace_period{30};
  std::optional<Seconds> max_time{};
  std::string requeue_signal = "none";
  Path run_dir{};
  bool keeps_files = true;
  /// Tells programs with the same options apart, for a scheduler's default run directory.
  std::string program{};
};

/// What the program that embeds a Runtime decides. The defaults leave its process as it is.
struct Host {
  Environment env{};  ///< Read once, by the host.
  /// Starts `plan.ranks_to_start` and exits as they do. Without it, such a launch is refused.
  std::function<void(const LaunchPlan& plan, const Path& default_run_dir)> start_ranks{};
  bool handles_signals = false;  ///< Stop signals and crashes.
  bool tunes_process = false;    ///< The allocator, denormal numbers and LibTorch's warnings.
  bool installs_kernels = false;
  /// Called whenever LibTorch's generators are seeded, for any others that the program has.
  std::function<void(std::uint64_t)> also_seed{};
  /// The last thing before a failure ends the process, given its report. Any thread.
  std::function<void(const std::string&)> before_failure_exit{};
};

}  // namespace lockstep
