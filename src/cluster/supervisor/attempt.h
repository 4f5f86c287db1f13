#pragma once
#include <chrono>
#include <csignal>
#include <optional>
#include <vector>

#include "base/os/child.h"
#include "cluster/supervisor/orphan_reaper.h"
#include "cluster/supervisor/outcome.h"
#include "cluster/supervisor/rank_output.h"
#include "cluster/supervisor/signal_inbox.h"

namespace lockstep {

/// A rank that has lost a peer can exit before the peer that failed has; the peer gets this long.
inline constexpr std::chrono::duration<double> kEchoPatience{5};

struct RankCommand {
  int rank = 0;
  Command command;
  StreamRoute out{};  ///< Unused for cooperative ranks, as are the next two.
  StreamRoute err{};
  std::string line_prefix{};
};

struct RankPolicy {
  /// True for a Trainer's ranks: they write to the console themselves, start with signals blocked,
  /// and exit unasked when another fails. Any other program has its output tagged by rank, and is
  /// sent SIGTERM when another rank fails.
  bool cooperative = false;
  std::vector<int> stop_signals{SIGTERM, SIGINT, SIGHUP, SIGQUIT};
  std::vector<int> passed_signals{SIGUSR1, SIGUSR2};  ///< Forwarded, and start no clock.
  std::vector<int> requeue_signals{};  ///< Passed signals that restarted ranks are sent again.
  std::chrono::duration<double> stop_grace{30};     ///< From a stop signal to SIGKILL.
  std::chrono::duration<double> failure_grace{12};  ///< From a failure to SIGKILL.
};

/// The supervisors of the job's other nodes.
class OtherNodes {
 public:
  struct News {
    bool failed = false;
    int stop_signal = 0;
  };

  virtual ~OtherNodes() = default;
  /// Tells them what is new here, and returns what is known of this attempt on all nodes.
  /// Never blocks, and must be called several times a second.
  virtual News exchange(const News& here) = 0;
  /// Waits for every node's outcome, and returns the job's, which is the same on all.
  virtual Outcome agree(const Outcome& here, SignalInbox& signals) = 0;
};

/// What lasts from one attempt to the next.
struct Supervision {
  const RankPolicy& policy;
  OtherNodes* other_nodes = nullptr;
  SignalInbox signals{policy.stop_signals, policy.passed_signals};
  OrphanReaper reaper{};
  MergedOutput output{};
  int requeue_signal = 0;
  std::string printed_cause{};  ///< If it could not wait for the end of the attempt.
};

/// Starts the ranks once, and returns when they and all that they started are gone.
[[nodiscard]] Outcome run_attempt(Supervision& supervision, std::vector<RankCommand> commands);

}  // namespace lockstep
