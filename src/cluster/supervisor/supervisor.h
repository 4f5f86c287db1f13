#pragma once
#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "base/os/environment.h"
#include "cluster/supervisor/attempt.h"
#include "cluster/supervisor/report_pipe.h"

namespace lockstep {

struct SupervisorOptions {
  /// The ranks of attempt 0, 1, ... May wait for other nodes, and throw Stopped meanwhile.
  std::function<std::vector<RankCommand>(int attempt, SignalInbox& signals)> ranks;
  RankPolicy policy;
  int max_restarts = 0;
  /// False where another node prints the cause: an empty report then prints nothing.
  bool report_failures = true;
  /// Called, when all ranks are gone, if the job failed and no rank said so.
  std::function<void(const std::string& cause)> on_unreported_failure;
  OtherNodes* other_nodes = nullptr;
};

/// Starts the ranks, forwards signals, restarts all after a failure while restarts are left, and
/// returns the job's exit status. The last lines of standard error give one cause. No rank, nor any
/// process that a rank started, outlives this call or this process. Takes over signal handling.
[[nodiscard]] int supervise(const SupervisorOptions& options);

/// This executable with this command line.
[[nodiscard]] Command own_command();

/// Runs `command` once for each of `extra_variables`, adding
/// LOCKSTEP_ATTEMPT (from 0), and exits with the job's status. The ranks start with the stop, save
/// and requeue signals blocked, until they call install_signal_handlers.
///
/// The policy's requeue signals are forwarded without starting the clock of its `stop_grace`.
[[noreturn]] void supervise_own_ranks(
    const Command& command, const std::vector<Environment>& extra_variables, int first_rank,
    int max_restarts, RankPolicy policy, bool report_failures,
    std::function<void(const std::string& cause)> on_unreported_failure);

}  // namespace lockstep
