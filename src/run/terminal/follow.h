#pragma once
#include <cstdint>
#include <functional>
#include <string_view>

#include "base/os/files.h"
#include "base/os/unique_fd.h"

namespace lockstep {

using TextSink = std::function<void(std::string_view)>;

/// Writes to standard output at once. Throws Error.
void to_standard_output(std::string_view text);

/// Reads a file as it grows, also from another host. The file need not exist yet. When it is
/// replaced, the rest of the old one comes first; when it is cut, reading starts again.
class FileFollower {
 public:
  explicit FileFollower(Path file) : file_(std::move(file)) {}

  /// Gives `sink` all that is new, in pieces that need not be lines. Never waits. Throws UsageError
  /// if the file is there but cannot be opened.
  void read_new(const TextSink& sink);

 private:
  void drain(const TextSink& sink);

  Path file_;
  UniqueFd fd_;  ///< Kept open, so that no new file can have its inode.
  std::int64_t offset_ = 0;
};

/// Gives `sink` what is in `file` and what is added, until `goes_on` returns false. That is asked
/// five times a second, and all that was written before its last answer is delivered.
void follow_file(const Path& file, const TextSink& sink, const std::function<bool()>& goes_on);

/// Gives a run that was started a moment ago five seconds to make its directory.
void await_directory(const Path& directory);

/// Gives `sink` a rank's log, with those of earlier starts before it. With `follow`, goes on
/// through restarts and requeues until the run has ended. Throws UsageError if there is no such
/// log.
void read_run_log(const Path& run_dir, int rank, bool follow, const TextSink& sink);

}  // namespace lockstep
