#pragma once
#include <poll.h>

#include "base/net/framing.h"
#include "base/os/unique_fd.h"

namespace lockstep {

/// Messages over one socket. No call blocks, and none throws for anything that the peer does.
class Channel {
 public:
  /// A channel that has ended.
  Channel() = default;
  explicit Channel(UniqueFd socket) : socket_(std::move(socket)), ended_(!socket_) {}

  [[nodiscard]] int fd() const { return socket_.get(); }
  /// The peer has closed it or broken the protocol. Earlier messages can still be popped.
  [[nodiscard]] bool ended() const { return ended_; }
  [[nodiscard]] bool has_unsent() const { return has_unsent_; }
  [[nodiscard]] bool in_transfer() const { return decoder_.in_transfer(); }
  /// What poll(2) should wait for.
  [[nodiscard]] pollfd interest() const;

  /// The peer has proved itself, and may send large messages.
  void trust();

  /// Queues the message and writes what the socket takes.
  void send(SharedMessage message);
  void send(Message message) { send(share(std::move(message))); }
  /// Writes and reads a bounded amount. Returns whether any bytes came.
  bool exchange();
  [[nodiscard]] std::optional<Message> pop() { return decoder_.pop(); }

 private:
  void flush();

  UniqueFd socket_;
  FrameEncoder encoder_;
  FrameDecoder decoder_;
  bool ended_ = true;
  bool trusted_ = false;
  bool has_unsent_ = false;
};

}  // namespace lockstep
