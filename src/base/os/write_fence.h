#pragma once
#include <functional>
#include <string>
#include <vector>

#include "base/os/files.h"

namespace lockstep {

/// While it lives, this process changes nothing under a directory without asking first. Every
/// function of files.h that writes asks, so no writer can forget to. Thread-safe.
class WriteFence {
 public:
  /// `check` throws to forbid the change. It must not write.
  WriteFence(const Path& directory, std::function<void()> check);
  WriteFence(const WriteFence&) = delete;
  WriteFence& operator=(const WriteFence&) = delete;
  ~WriteFence();

  /// Runs the check of each fence that `path` is behind.
  static void pass(const Path& path);

 private:
  std::vector<std::string> prefixes_;  ///< The directory, as given and with its links resolved.
  std::function<void()> check_;
};

}  // namespace lockstep
