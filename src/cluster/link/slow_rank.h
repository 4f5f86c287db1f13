#pragma once
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cluster/link/stall_diagnosis.h"

namespace lockstep {

/// Finds, from heartbeats alone, a rank that the others steadily wait for.
class SlowRankWatch {
 public:
  /// Call it often, with all ranks in order. Gives a warning once for each such rank.
  [[nodiscard]] std::optional<std::string> observe(const std::vector<RankView>& ranks, Seconds now);

 private:
  struct Reading {
    Seconds at;
    Seconds waited;
  };

  std::vector<Reading> first_;  // Of this window, by rank.
  Seconds began_{0};
  std::int64_t first_step_ = 0;
  int suspect_ = -1;
  int windows_ = 0;  // In a row, in which the suspect was slowest.
  std::set<int> named_;
};

}  // namespace lockstep
