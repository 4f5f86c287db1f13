#pragma once
#include <memory>
#include <optional>

#include "train/runtime/crowding.h"

namespace lockstep {

/// Has OpenMP's threads sleep between operators while the cores are crowded, and spin otherwise.
/// Their number stays, so no result changes. For the thread that computes.
class ThreadWaits {
 public:
  /// Takes nanoseconds, but for a system call ten times a second.
  void adapt();
  /// Back to OpenMP's own way, until the next `adapt`.
  void restore();

 private:
  std::optional<Crowding> crowding_;
  std::shared_ptr<void> sleeping_;
};

}  // namespace lockstep
