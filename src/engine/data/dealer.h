#pragma once
#include <cstdint>
#include <vector>

#include "engine/data/batching.h"

namespace lockstep {

/// One batch that a rank runs. All ranks have as many turns as each other.
struct Turn {
  std::int64_t number = 0;  ///< Among the epoch's batches.
  std::int64_t slot = 0;    ///< Among the step's.
  bool is_filler = false;   ///< It is another rank's, since none is left for this one.
  bool operator==(const Turn&) const = default;
};

/// Deals an epoch's ready-made batches to the ranks, whole. A pure function of its fields.
struct Dealer {
  Range batches;              ///< Those that are left.
  std::int64_t per_step = 1;  ///< Steps begin at multiples of this.
  int rank = 0;
  int world_size = 1;
  /// Each rank takes neighbours, as a TreeSum needs. Otherwise they take turns.
  bool in_runs = false;

  [[nodiscard]] std::int64_t steps() const;
  [[nodiscard]] Range batches_of(std::int64_t step) const;
  /// Their numbers never fall, so a sampler can be read in order.
  [[nodiscard]] std::vector<Turn> turns_of(std::int64_t step) const;
};

}  // namespace lockstep
