#pragma once
#include <memory>

#include "cluster/link/mailbox.h"
#include "cluster/link/peer_sockets.h"
#include "cluster/link/stall_diagnosis.h"

namespace lockstep {

/// What the watchdog keeps up to date for its role. Only the watchdog's thread touches it.
struct Situation {
  int rank = 0;
  Seconds timeout{0};
  Seconds now{0};
  /// Rank 0 knows all ranks; the others know rank 0 and, last, themselves.
  std::vector<RankView> views;
  std::vector<Member> members;  ///< One for each view.

  [[nodiscard]] RankView& self() { return rank == 0 ? views.front() : views.back(); }
};

/// What a watchdog does with messages: rank 0 is the hub, and every other rank a spoke.
class Role {
 public:
  virtual ~Role() = default;

  /// From a peer, or from this rank's own threads if `sender` is this rank.
  virtual void on_message(int sender, Message message) = 0;
  virtual void on_ended(int peer) = 0;
  /// About every 100 ms.
  virtual void on_tick() = 0;

  /// Nothing is left to do: the job has finished, or all who can be told of its failure have been.
  [[nodiscard]] virtual bool done() const = 0;
  [[nodiscard]] virtual std::optional<Failure> failure() const = 0;
};

[[nodiscard]] std::unique_ptr<Role> make_hub(Situation&, PeerSockets&, Mailbox&);
[[nodiscard]] std::unique_ptr<Role> make_spoke(Situation&, PeerSockets&, Mailbox&);

}  // namespace lockstep
