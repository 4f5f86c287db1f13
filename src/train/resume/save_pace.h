#pragma once
#include <lockstep/limits.h>

#include <algorithm>

namespace lockstep {

/// The time from one save to the next that keeps their `cost` under 1%, with room for its noise.
[[nodiscard]] inline Seconds interval_for(Seconds cost) {
  return std::max(Seconds(60), 125 * cost);
}

/// Until one has been measured. An optimizer's state is twice the weights, as a rule.
[[nodiscard]] inline Seconds likely_cost_of_saving(double weight_bytes) {
  constexpr double kBytesASecond = 3e8;
  return Seconds(3 * weight_bytes / kBytesASecond);
}

}  // namespace lockstep
