#pragma once
#include <cstddef>
#include <vector>

#include "run/checkpoints/manifest.h"
#include "run/checkpoints/store.h"

namespace lockstep {

struct RetentionPlan {
  std::vector<bool> keep;
  std::size_t best = 0;  ///< The best-scored of those kept, else the newest.
};

/// Which of a run's whole checkpoints stay. Requires at least one, oldest first.
/// Scores count only for the monitor named most recently, and ties go to the earlier step.
/// Of several for one step, only the last counts.
[[nodiscard]] RetentionPlan plan_retention(const std::vector<const Manifest*>& checkpoints,
                                           const Retention& retention);

}  // namespace lockstep
