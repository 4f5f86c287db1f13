#pragma once
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "jobs/sweep/search/parameter.h"

/// Which trials to run. Only those chosen are ever in memory, and asking for more of them leaves
/// the first ones as they were.
namespace lockstep::sweep {

/// One value for each parameter, in their order.
using Values = std::vector<std::string>;

/// The first `trials` points of the grid, or all: depth first, so the last parameter varies
/// fastest. Throws UsageError for a range of reals, and for more than kMaxTrials.
[[nodiscard]] std::vector<Values> grid_search(const std::vector<Parameter>& space,
                                              std::optional<std::size_t> trials);

/// `trials` different points, or all that there are. Stored sweeps depend on what a seed draws.
/// Throws UsageError for more than kMaxTrials.
[[nodiscard]] std::vector<Values> random_search(const std::vector<Parameter>& space,
                                                std::optional<std::size_t> trials,
                                                std::int64_t seed);

}  // namespace lockstep::sweep
