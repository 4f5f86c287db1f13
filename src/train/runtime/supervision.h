#pragma once
#include <optional>
#include <vector>

#include "base/os/child.h"
#include "base/os/environment.h"
#include "base/os/files.h"
#include "train/runtime/host.h"

/// A program that starts its node's ranks itself, and what those ranks inherit from it.
namespace lockstep {

/// `plan.ranks_to_start`, with all else that each must be told.
[[nodiscard]] std::vector<Environment> variables_of_ranks(const LaunchPlan& plan,
                                                          const Environment& env,
                                                          const Path& default_run_dir);

/// Runs `command` for each of `plan.ranks_to_start`, and exits as they do.
[[noreturn]] void become_supervisor(const Command& command, const LaunchPlan& plan,
                                    const RuntimeOptions& options, const Path& default_run_dir);

[[nodiscard]] Path run_directory_from_supervisor(const Environment& env);

/// --max-time counts from the supervisor's start, and so across restarts.
[[nodiscard]] std::optional<Seconds> time_left(const LaunchPlan& plan,
                                               const RuntimeOptions& options,
                                               const Environment& env);

/// The signals that ask for a save and a requeue. None outside Slurm.
[[nodiscard]] std::vector<int> requeue_signals(const LaunchPlan& plan,
                                               const RuntimeOptions& options);

}  // namespace lockstep
