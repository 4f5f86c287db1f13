#pragma once
#include <chrono>
#include <memory>

#include "base/os/files.h"
#include "base/os/unique_fd.h"
#include "base/os/write_fence.h"

namespace lockstep {

/// Keeps a second live job out of a run directory. The lock ends with this object or with the
/// process, however it dies, so it is never stale. Programs that it starts do not inherit it.
///
/// A directory can be removed, and locked anew by another job, while its holder is suspended. From
/// then on, whatever the first holder tries to write there throws Error.
class RunLock {
 public:
  /// Creates the directory. Throws Error if it cannot be written to, and UsageError, having changed
  /// nothing, if another holder is still there after `patience`. On a file system that has no
  /// locks, warns and goes on. A rank of an `elastic_job` takes the lock from an earlier one of
  /// that job.
  explicit RunLock(const Path& run_dir,
                   std::chrono::milliseconds patience = std::chrono::seconds(3),
                   const std::string& elastic_job = {});

 private:
  UniqueFd fd_;
  std::unique_ptr<WriteFence> fence_;
};

}  // namespace lockstep
