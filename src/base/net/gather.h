#pragma once
#include <optional>
#include <string>
#include <vector>

#include "base/net/channel.h"
#include "base/net/credentials.h"
#include "base/net/deadline.h"

/// The listener's side of a meeting, be it of ranks or of nodes. dialer.h has the other side.
namespace lockstep {

/// Whom a listener expects. Each peer is known by the kHello that it sent after the handshake.
class Roster {
 public:
  struct Refusal {
    Abort abort;
    bool ends_meeting = false;  ///< For all who came, and not just the newcomer.
  };

  virtual ~Roster() = default;
  /// Gives the newcomer a place, or says why not. May throw ProtocolError.
  virtual std::optional<Refusal> admit(const Message& hello) = 0;
  /// An admitted peer has left, perhaps with a `reason`. Frees its place, or ends the meeting.
  virtual std::optional<Abort> leave(const Message& hello, const std::optional<Abort>& reason) = 0;
  /// How many peers, the listener aside.
  [[nodiscard]] virtual std::size_t expected() const = 0;
  /// Completes "waiting for ...".
  [[nodiscard]] virtual std::string absent() const = 0;
  /// The error for having waited that long in vain.
  [[nodiscard]] virtual Abort time_out(Seconds waited) const = 0;
};

struct Peer {
  Channel channel;
  Message hello;
};

/// Returns the peers, in order of arrival, once all are there; the listener is closed by
/// then. Each waits for a kWelcome. Otherwise tells those who came why not, and throws likewise.
[[nodiscard]] std::vector<Peer> gather_peers(UniqueFd listener, const Credentials& credentials,
                                             Roster& roster, Deadline& deadline);

}  // namespace lockstep
