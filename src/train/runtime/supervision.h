#pragma once
#include <optional>
#include <vector>

#include "base/os/environment.h"
#include "base/os/files.h"
#include "train/runtime/host.h"

/// A program that starts its node's ranks itself, and what those ranks inherit from it.
namespace lockstep {

/// Starts `plan.ranks_to_start`, and exits as they do.
[[noreturn]] void become_supervisor(LaunchPlan plan, const RuntimeOptions& options,
                                    const Environment& env, const Path& default_run_dir);

[[nodiscard]] Path run_directory_from_supervisor(const Environment& env);

/// --max-time counts from the supervisor's start, and so across restarts.
[[nodiscard]] std::optional<Seconds> time_left(const LaunchPlan& plan,
                                               const RuntimeOptions& options,
                                               const Environment& env);

/// The signals that ask for a save and a requeue. None outside Slurm.
[[nodiscard]] std::vector<int> requeue_signals(const LaunchPlan& plan,
                                               const RuntimeOptions& options);

}  // namespace lockstep
