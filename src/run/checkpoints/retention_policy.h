#pragma once
#include <string>

namespace lockstep {

/// Which of a run's checkpoints are kept.
struct Retention {
  int keep_last = 2;  ///< The newest is kept in any case.
  int keep_best = 1;  ///< -1 keeps every checkpoint.
  bool higher_is_better = false;
  std::string monitor{};  ///< What to rank by. Empty: the metric that the newest checkpoint names.
};

}  // namespace lockstep
