#pragma once
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace lockstep {

/// What a message is for, with its fields. A field is plain bytes, or a value as in cbor.h.
enum class MessageKind : std::uint8_t {
  // The handshake; see handshake.h.
  kGreeting = 1,
  kProofs,
  kAccepted,
  kDenied,
  // A meeting, of ranks or of nodes.
  kHello,    ///< Who the caller is.
  kWaiting,  ///< The listener is alive, and waits for others.
  kAbort,    ///< An Abort.
  kWelcome,  ///< All have come.
  // Between the nodes of `lockstep run`, which also send kHeartbeat.
  kPlace,    ///< A NodePlace.
  kNews,     ///< Whether a rank has failed, the stop signal, the attempt.
  kOutcome,  ///< A node's Outcome on its way to node 0, the job's on its way back.
  // Watchdog.
  kHeartbeat,    ///< A RankReport.
  kStop,         ///< The stop hint.
  kFailure,      ///< A Failure: a rank's on its way to rank 0, the job's on its way back.
  kFailureSeen,  ///< The job's Failure has arrived.
  // Data. All kinds above overtake these, so that a failure never queues behind a checkpoint.
  kCall,    ///< A Call.
  kResult,  ///< What a collective returns.
  kPut,     ///< Key, value.
  kGet,     ///< Key, request number.
  kValue,   ///< Request number, value.
};

/// A peer sent something that this protocol does not allow.
struct ProtocolError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Message {
  MessageKind kind = MessageKind::kWaiting;
  std::vector<std::string> fields;

  // These throw ProtocolError if the field is missing.
  [[nodiscard]] const std::string& text(std::size_t index) const;
  /// Moves the field out.
  [[nodiscard]] std::string take(std::size_t index);

  bool operator==(const Message&) const = default;
};

/// One copy serves all receivers.
using SharedMessage = std::shared_ptr<const Message>;

[[nodiscard]] inline SharedMessage share(Message message) {
  return std::make_shared<const Message>(std::move(message));
}

}  // namespace lockstep
