#pragma once
#include <array>
#include <deque>
#include <optional>
#include <string_view>

#include "base/net/message.h"

/// Messages to bytes and back, with no input or output.
///
/// A frame is a kind (1 byte), the number of bytes that its field still lacks (8 bytes, little
/// endian), and up to 64 KiB of them. A count of all ones ends the message. There are two lanes,
/// control and data; each keeps its order, and control frames may come between data frames.
namespace lockstep {

class FrameEncoder {
 public:
  void push(SharedMessage message);
  /// The next bytes to send; empty when there are none. Valid until the next call of a member.
  [[nodiscard]] std::string_view pending();
  /// The first `count` of those have been sent.
  void consume(std::size_t count) { sent_ += count; }

 private:
  struct Lane {
    std::deque<SharedMessage> queue;
    std::size_t field = 0;
    std::size_t offset = 0;
  };
  void stage_frame(Lane& lane);

  std::array<Lane, 2> lanes_;
  std::string staged_;
  std::size_t sent_ = 0;
};

class FrameDecoder {
 public:
  /// A message of more bytes than this, headers included, is refused before any is stored.
  void set_limit(std::uint64_t bytes) { limit_ = bytes; }
  /// Throws ProtocolError, after which only pop() may be called.
  void feed(std::string_view bytes);
  [[nodiscard]] std::optional<Message> pop();
  /// Part of a data message has arrived.
  [[nodiscard]] bool in_transfer() const { return lanes_[1].size > 0; }

 private:
  struct Lane {
    Message message;
    std::uint64_t size = 0;     ///< As announced so far; 0 between messages.
    std::uint64_t lacking = 0;  ///< Of its last field.
  };
  void begin_frame();

  std::uint64_t limit_ = 1024;  // Enough for a handshake, which is all that a stranger may send.
  std::array<Lane, 2> lanes_;
  std::string header_;
  std::size_t lane_ = 0;
  std::size_t frame_left_ = 0;
  std::deque<Message> complete_;
};

}  // namespace lockstep
