#pragma once
#include <optional>
#include <string>
#include <vector>

#include "base/os/unique_fd.h"

namespace lockstep {

/// What one node's `lockstep run` tells another's: a verb, then its arguments.
struct Note {
  std::vector<std::string> words;

  // A word that is missing or malformed reads as empty, or as -1.
  [[nodiscard]] std::string text(std::size_t index) const;
  [[nodiscard]] int number(std::size_t index) const;
};

/// Notes over one socket. No call blocks, and none throws for anything that the peer does.
class NodeLine {
 public:
  explicit NodeLine(UniqueFd socket) : socket_(std::move(socket)) {}

  [[nodiscard]] int fd() const { return socket_.get(); }
  /// Closed by the peer, or because of what it sent. `receive` still gives the earlier notes.
  [[nodiscard]] bool ended() const { return !socket_; }
  void close() { socket_.reset(); }

  void send(const std::vector<std::string>& words);
  /// Also writes what an earlier `send` could not.
  [[nodiscard]] std::optional<Note> receive();

 private:
  void flush();

  UniqueFd socket_;
  std::string unsent_;
  std::string unread_;
};

/// Returns when one of `fds` is readable, and after 100 ms at the latest.
void wait_briefly(const std::vector<int>& fds);

}  // namespace lockstep
