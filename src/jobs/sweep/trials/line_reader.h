#pragma once
#include <string>

#include "run/terminal/follow.h"

namespace lockstep::sweep {

/// Follows a log that another process is writing, and that need not exist yet, by whole lines.
class LineReader {
 public:
  explicit LineReader(Path file) : follower_(std::move(file)) {}

  /// Hands over each line that has been completed since the last call. Of a line over 1 MiB, only
  /// the end is kept.
  void read(const TextSink& on_line);
  /// The same, and then a last line that has no line break.
  void read_to_end(const TextSink& on_line);

 private:
  FileFollower follower_;
  std::string unfinished_;
};

}  // namespace lockstep::sweep
