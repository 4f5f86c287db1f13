#include "base/net/framing.h"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

constexpr std::size_t kHeaderBytes = 9;
constexpr std::size_t kFrameBytes = 65536;
constexpr std::uint64_t kEndOfMessage = ~std::uint64_t{0};

std::size_t lane_of(MessageKind kind) { return kind < MessageKind::kCall ? 0 : 1; }

void append_header(std::string& out, MessageKind kind, std::uint64_t count) {
  out += static_cast<char>(kind);
  for (unsigned shift = 0; shift < 64; shift += 8) out += static_cast<char>(count >> shift);
}

std::uint64_t count_in(const std::string& header) {
  std::uint64_t count = 0;
  for (std::size_t i = kHeaderBytes - 1; i > 0; --i) {
    count = (count << 8U) | static_cast<unsigned char>(header[i]);
  }
  return count;
}

}  // namespace

void FrameEncoder::push(SharedMessage message) {
  Lane& lane = lanes_[lane_of(message->kind)];
  lane.queue.push_back(std::move(message));
}

std::string_view FrameEncoder::pending() {
  if (sent_ == staged_.size()) {
    staged_.clear();
    sent_ = 0;
    for (Lane& lane : lanes_) {
      while (!lane.queue.empty() && staged_.size() < kFrameBytes) stage_frame(lane);
    }
  }
  return std::string_view(staged_).substr(sent_);
}

void FrameEncoder::stage_frame(Lane& lane) {
  const Message& message = *lane.queue.front();
  if (lane.field == message.fields.size()) {
    append_header(staged_, message.kind, kEndOfMessage);
    lane.field = 0;
    lane.queue.pop_front();
    return;
  }
  const auto rest = std::string_view(message.fields[lane.field]).substr(lane.offset);
  append_header(staged_, message.kind, rest.size());
  staged_ += rest.substr(0, kFrameBytes);
  if (rest.size() > kFrameBytes) {
    lane.offset += kFrameBytes;
  } else {
    lane.offset = 0;
    ++lane.field;
  }
}

void FrameDecoder::feed(std::string_view bytes) {
  while (!bytes.empty()) {
    const bool in_body = frame_left_ > 0;
    const auto part = bytes.substr(0, in_body ? frame_left_ : kHeaderBytes - header_.size());
    bytes.remove_prefix(part.size());
    if (in_body) {
      lanes_[lane_].message.fields.back() += part;
      lanes_[lane_].lacking -= part.size();
      frame_left_ -= part.size();
    } else if (header_.append(part).size() == kHeaderBytes) {
      begin_frame();
      header_.clear();
    }
  }
}

void FrameDecoder::begin_frame() {
  const auto kind = static_cast<MessageKind>(header_[0]);
  const std::uint64_t count = count_in(header_);
  if (kind < MessageKind::kGreeting || kind > MessageKind::kValue)
    throw ProtocolError("unknown kind of message");
  lane_ = lane_of(kind);
  Lane& lane = lanes_[lane_];
  if ((lane.size > 0 && kind != lane.message.kind) || (lane.lacking > 0 && count != lane.lacking)) {
    throw ProtocolError("a message was cut short");
  }
  lane.message.kind = kind;
  if (count == kEndOfMessage) {
    complete_.push_back(std::exchange(lane, {}).message);
    return;
  }
  if (lane.lacking == 0) {
    lane.size += kHeaderBytes + std::min(count, limit_);
    if (lane.size > limit_) throw ProtocolError("a message is too large");
    lane.message.fields.emplace_back().reserve(count);
    lane.lacking = count;
  }
  frame_left_ = std::min<std::uint64_t>(count, kFrameBytes);
}

std::optional<Message> FrameDecoder::pop() {
  if (complete_.empty()) return std::nullopt;
  Message message = std::move(complete_.front());
  complete_.pop_front();
  return message;
}

}  // namespace lockstep
