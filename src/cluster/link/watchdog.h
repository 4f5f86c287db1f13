#pragma once
#include "cluster/link/rank_progress.h"
#include "cluster/link/role.h"
#include "cluster/rendezvous/rendezvous.h"

namespace lockstep {

/// The loop of a rank's watchdog thread: sockets, heartbeats and the clock. Its Role decides.
class Watchdog {
 public:
  /// Takes the meeting's channels. Throws Error.
  Watchdog(const LinkOptions& options, Meeting& meeting, RankProgress& rank_progress,
           Mailbox& mailbox);

  /// Returns when the job has finished or failed, or the mailbox was closed; and closes it.
  [[nodiscard]] std::optional<Failure> run();

 private:
  void turn();
  void observe_self();
  void take(PeerSockets::Arrival arrival);
  void poll_callbacks();
  void watch_console();

  const LinkOptions& options_;
  RankProgress& rank_progress_;
  Mailbox& mailbox_;
  PeerSockets peer_sockets_;
  Situation situation_;
  std::unique_ptr<Role> role_;
  RunningClock clock_;
  Seconds next_tick_{0};
  Seconds next_heartbeat_{0};
  std::uint64_t progress_ = 0;
  Seconds progress_at_{0};
  std::chrono::steady_clock::time_point write_;  ///< The start of the console write last seen.
  Seconds write_seen_at_{0};
};

}  // namespace lockstep
