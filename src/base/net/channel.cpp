#include "base/net/channel.h"

#include <sys/socket.h>

#include <cerrno>

namespace lockstep {
namespace {

// About 1 MiB a turn, so that one large message starves neither other ranks nor the heartbeats.
constexpr int kCallsPerTurn = 16;
constexpr std::uint64_t kLargestMessage = std::uint64_t{1} << 40U;

bool should_retry() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

pollfd Channel::interest() const {
  return {ended_ ? -1 : fd(), static_cast<short>(has_unsent_ ? POLLIN | POLLOUT : POLLIN), 0};
}

void Channel::trust() {
  trusted_ = true;
  decoder_.set_limit(kLargestMessage);
}

void Channel::send(SharedMessage message) {
  if (ended_) return;
  encoder_.push(std::move(message));
  flush();
}

void Channel::flush() {
  for (int call = 0; call < kCallsPerTurn; ++call) {
    const std::string_view bytes = encoder_.pending();
    if (bytes.empty()) break;
    const ssize_t sent = ::send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0) {
      // Only a read ends the channel, since the peer's last words may still be waiting.
      if (!should_retry()) encoder_ = {};
      break;
    }
    encoder_.consume(static_cast<std::size_t>(sent));
  }
  has_unsent_ = !encoder_.pending().empty();
}

bool Channel::exchange() {
  if (ended_) return false;
  if (has_unsent_) flush();
  bool heard = false;
  std::array<char, 65536> buffer;
  const std::size_t wanted = trusted_ ? buffer.size() : 256;
  for (int call = 0; call < kCallsPerTurn; ++call) {
    const ssize_t count = ::recv(fd(), buffer.data(), wanted, 0);
    if (count <= 0) {
      ended_ = count == 0 || !should_retry();
      break;
    }
    heard = true;
    try {
      decoder_.feed({buffer.data(), static_cast<std::size_t>(count)});
    } catch (const ProtocolError&) {
      ended_ = true;
    }
    if (ended_ || static_cast<std::size_t>(count) < wanted) break;
  }
  return heard;
}

}  // namespace lockstep
