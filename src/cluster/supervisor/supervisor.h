#pragma once
#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "base/os/environment.h"
#include "cluster/supervisor/attempt.h"
#include "cluster/supervisor/report_pipe.h"

namespace lockstep {

/// Tells restarted ranks why the last ones failed.
inline constexpr const char* kLastFailureVariable = "LOCKSTEP_LAST_FAILURE";
/// For `max_restarts`: the other nodes decide, and their outcome's message says what follows.
inline constexpr int kRestartsAsAgreed = -1;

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

/// For a Trainer's ranks. They start with the stop, save and requeue signals blocked, until they
/// call install_signal_handlers. The requeue signals are forwarded without starting any clock.
[[nodiscard]] RankPolicy cooperative(RankPolicy policy);

/// `command` once for each of `extra_variables`, with LOCKSTEP_ATTEMPT (from 0) too.
[[nodiscard]] std::vector<RankCommand> own_ranks(const Command& command,
                                                 const std::vector<Environment>& extra_variables,
                                                 int first_rank, int attempt);

/// Exits with what `supervision` returns. The program's destructors are for its ranks to run.
[[noreturn]] void exit_after(const std::function<int()>& supervision);

}  // namespace lockstep
