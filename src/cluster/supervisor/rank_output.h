#pragma once
#include <chrono>
#include <deque>
#include <string>
#include <string_view>

#include "base/os/child.h"
#include "base/os/files.h"

namespace lockstep {

/// Merges the ranks' text into standard output and error. It queues what a slow reader has not
/// taken, so that the supervisor can always act on a signal or a failure.
class MergedOutput {
 public:
  /// `text` holds at most one line end ("\n" or "\r"), at its end. Each line starts with `tag`.
  void add(int fd, const std::string& tag, std::string_view text);
  /// Ends the lines that ranks left unfinished.
  void end_lines();
  /// Writes what can be written without waiting.
  void write_some();

  /// The descriptor that queued text waits for, or -1.
  [[nodiscard]] int waiting_fd() const { return queue_.empty() ? -1 : queue_.front().fd; }
  /// If so, stop reading from the ranks, which then wait as they would without a supervisor.
  [[nodiscard]] bool full() const;

 private:
  struct Piece {
    int fd;
    std::string bytes;
  };
  struct Cursor {
    std::string tag;  ///< Of the rank that wrote last.
    char last = '\n';
  };
  void push(int fd, std::string_view bytes);

  std::deque<Piece> queue_;
  Cursor out_;
  Cursor err_;
};

struct StreamRoute {
  bool shown = true;
  Path file;  ///< If not empty, gets an untagged copy.
};

/// One rank's standard output or error, read through a pipe.
class RankStream {
 public:
  /// `target` is STDOUT_FILENO or STDERR_FILENO. Throws Error if the route's file cannot be made.
  RankStream(MergedOutput& output, int target, std::string tag, StreamRoute route);

  [[nodiscard]] int child_fd() const { return pipe_.write_end.get(); }
  [[nodiscard]] int fd() const { return pipe_.read_end.get(); }

  /// Passes on whole lines, and an unfinished one that has waited a second, as a prompt does.
  void pump();
  /// Passes on all that has been written so far.
  void drain();
  /// The last few lines, without those that a progress bar overwrote.
  [[nodiscard]] std::string tail() const;

 private:
  bool read_once();
  void pass(std::string_view text);

  MergedOutput* output_;
  int target_;
  std::string tag_;
  StreamRoute route_;
  Pipe pipe_;
  UniqueFd file_;
  std::string unfinished_;
  std::chrono::steady_clock::time_point unfinished_since_;
  std::string recent_;
};

}  // namespace lockstep
