#pragma once
#include <string>

#include "base/os/files.h"

namespace lockstep {

/// What an onlooker can tell of a run directory's RunLock.
struct LockState {
  bool held = false;
  /// Whether a lock that is not held proves that its last holder is gone. It does not on a file
  /// system without locks, nor from another host, since some keep each host's locks to itself.
  bool conclusive = true;
  std::string holder{};  ///< The last one, as "pid 7 on node1"; empty if there never was one.
};

/// Changes nothing, and keeps no job from starting.
[[nodiscard]] LockState look_at_lock(const Path& run_dir);

}  // namespace lockstep
