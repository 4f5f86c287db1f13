#include "cluster/torchrun/node_line.h"

#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <climits>

#include "base/os/child.h"
#include "base/text.h"

namespace lockstep {
namespace {

constexpr char kEndOfWord = '\x1f';
constexpr char kEndOfNote = '\0';
constexpr std::size_t kMaxNoteBytes = 256U << 10U;

}  // namespace

std::string Note::text(std::size_t index) const { return index < words.size() ? words[index] : ""; }

int Note::number(std::size_t index) const {
  const auto value = parse_int(text(index)).value_or(-1);
  return value < 0 || value > INT_MAX ? -1 : static_cast<int>(value);
}

void NodeLine::send(const std::vector<std::string>& words) {
  if (ended()) return;
  for (const std::string& word : words) {
    for (const char c : word) unsent_ += c == kEndOfWord || c == kEndOfNote ? ' ' : c;
    unsent_ += kEndOfWord;
  }
  unsent_ += kEndOfNote;
  flush();
}

void NodeLine::flush() {
  if (ended() || unsent_.empty()) return;
  const ssize_t count = ::send(fd(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
  if (count >= 0) {
    unsent_.erase(0, static_cast<std::size_t>(count));
  } else if (errno != EAGAIN && errno != EINTR) {
    unsent_.clear();  // Only a read ends the line, since the peer's last words may be waiting.
  }
}

std::optional<Note> NodeLine::receive() {
  flush();
  if (!ended() && unread_.find(kEndOfNote) == std::string::npos &&
      (!read_available(fd(), unread_) || unread_.size() > kMaxNoteBytes)) {
    close();
  }
  const auto end = unread_.find(kEndOfNote);
  if (end == std::string::npos) return std::nullopt;
  Note note{split(std::string_view(unread_).substr(0, end), kEndOfWord)};
  unread_.erase(0, end + 1);
  return note;
}

void wait_briefly(const std::vector<int>& fds) {
  std::vector<pollfd> readable;
  readable.reserve(fds.size());
  for (const int fd : fds) readable.push_back({fd, POLLIN, 0});
  ::poll(readable.data(), readable.size(), 100);
}

}  // namespace lockstep
