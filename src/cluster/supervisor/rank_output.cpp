#include "cluster/supervisor/rank_output.h"

#include <fcntl.h>
#include <lockstep/error.h>
#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <vector>

#include "base/text.h"

namespace lockstep {
namespace {

constexpr std::size_t kMaxQueuedPieces = 1024;
constexpr std::size_t kMaxUnfinishedBytes = 1U << 20U;
constexpr std::size_t kTailBytes = 8U << 10U;
constexpr std::size_t kTailLines = 20;

}  // namespace

void MergedOutput::add(int fd, const std::string& tag, std::string_view text) {
  if (text.empty()) return;
  Cursor& cursor = fd == STDOUT_FILENO ? out_ : err_;
  std::string bytes;
  if (cursor.last != '\n' && cursor.tag != tag) {
    bytes = "\n";
    cursor.last = '\n';
  }
  const bool starts_line = cursor.last == '\n' || (cursor.last == '\r' && text != "\n");
  if (starts_line && text != "\r") bytes += tag;
  push(fd, bytes.append(text));
  cursor = {.tag = tag, .last = text.back()};
}

void MergedOutput::end_lines() {
  if (std::exchange(out_.last, '\n') != '\n') push(STDOUT_FILENO, "\n");
  if (std::exchange(err_.last, '\n') != '\n') push(STDERR_FILENO, "\n");
}

// A pipe that polls as writable takes PIPE_BUF bytes without blocking, and all in one piece.
void MergedOutput::push(int fd, std::string_view bytes) {
  if (!queue_.empty() && queue_.back().fd == fd &&
      queue_.back().bytes.size() + bytes.size() <= PIPE_BUF) {
    queue_.back().bytes += bytes;
    return;
  }
  for (std::size_t at = 0; at < bytes.size(); at += PIPE_BUF) {
    queue_.push_back({fd, std::string(bytes.substr(at, PIPE_BUF))});
  }
}

void MergedOutput::write_some() {
  while (!queue_.empty()) {
    Piece& piece = queue_.front();
    pollfd target{.fd = piece.fd, .events = POLLOUT, .revents = 0};
    if (::poll(&target, 1, 0) <= 0) return;
    const ssize_t count = ::write(piece.fd, piece.bytes.data(), piece.bytes.size());
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
    // A closed terminal or a full disk loses the text, but must not end the job.
    piece.bytes.erase(0, count < 0 ? std::string::npos : static_cast<std::size_t>(count));
    if (piece.bytes.empty()) queue_.pop_front();
  }
}

bool MergedOutput::full() const { return queue_.size() > kMaxQueuedPieces; }

RankStream::RankStream(MergedOutput& output, int target, std::string tag, StreamRoute route)
    : output_(&output),
      target_(target),
      tag_(std::move(tag)),
      route_(std::move(route)),
      pipe_(make_pipe()) {
  if (route_.file.empty()) return;
  make_directories(route_.file.parent_path());
  file_ = open_file(route_.file, O_WRONLY | O_CREAT | O_APPEND);
}

void RankStream::pass(std::string_view text) {
  if (route_.shown) output_->add(target_, tag_, text);
}

bool RankStream::read_once() {
  std::string bytes;
  read_available(fd(), bytes);
  if (bytes.empty()) return false;
  if (file_) {
    try {
      write_all(file_.get(), bytes, route_.file);
    } catch (const Error& error) {
      output_->add(STDERR_FILENO, "warning: ", std::string(error.what()) + '\n');
      file_.reset();
      route_.shown = true;
    }
  }
  recent_ += bytes;
  recent_.erase(0, recent_.size() - std::min(recent_.size(), kTailBytes));

  std::string_view rest = bytes;
  for (auto end = rest.find_first_of("\r\n"); end != std::string_view::npos;
       end = rest.find_first_of("\r\n")) {
    pass(unfinished_.append(rest.substr(0, end + 1)));
    unfinished_.clear();
    rest.remove_prefix(end + 1);
  }
  if (unfinished_.empty()) unfinished_since_ = std::chrono::steady_clock::now();
  unfinished_ += rest;
  return true;
}

void RankStream::pump() {
  if (output_->full()) return;
  read_once();
  if (unfinished_.size() > kMaxUnfinishedBytes ||
      std::chrono::steady_clock::now() - unfinished_since_ > std::chrono::seconds(1)) {
    pass(std::exchange(unfinished_, {}));
  }
}

void RankStream::drain() {
  // Enough for the largest pipe, and no more: a child of the rank may still be writing.
  for (int reads = 0; reads < 16 && read_once(); ++reads) {
  }
  pass(std::exchange(unfinished_, {}));
}

std::string RankStream::tail() const {
  std::vector<std::string> lines;
  for (std::string& line : split(recent_, '\n')) {
    line.erase(line.find_last_not_of("\r \t") + 1);
    line.erase(0, line.rfind('\r') + 1);
    if (!line.empty()) lines.push_back(std::move(line));
  }
  if (lines.size() > kTailLines) lines.erase(lines.begin(), lines.end() - kTailLines);
  return join(lines, "\n");
}

}  // namespace lockstep
