#pragma once
#include <vector>

#include "base/net/channel.h"
#include "base/os/running_clock.h"

namespace lockstep {

/// The watchdog's sockets, by the peer's rank. A wait costs nothing for the quiet ones.
class PeerSockets {
 public:
  /// What came from one peer.
  struct Arrival {
    int rank = 0;
    std::vector<Message> messages;  ///< May be none, when only part of one came.
    bool in_transfer = false;       ///< More of a large message came.
    bool ended = false;             ///< After those messages. Told once.
  };

  /// `doorbell` is an eventfd that also ends a wait. Throws Error.
  PeerSockets(std::vector<Channel> channels, int doorbell);

  /// Does nothing if the peer has gone.
  void send(int rank, const SharedMessage& message);
  void send_to_all(const SharedMessage& message);
  [[nodiscard]] bool has_lost_host_of(int rank) const;
  /// Sends what is queued, and returns once anything has happened, or after `longest`.
  [[nodiscard]] std::vector<Arrival> wait(Seconds longest);

 private:
  void watch(int operation, int fd, int id, bool for_writing);
  void serve(int rank, std::vector<Arrival>& arrivals);

  std::vector<Channel> channels_;
  int doorbell_;
  UniqueFd epoll_;
  std::vector<Arrival> early_;  ///< What came on the heels of the rendezvous.
};

}  // namespace lockstep
