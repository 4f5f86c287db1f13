#include "jobs/sweep/search/halving.h"

#include <algorithm>
#include <cmath>

namespace lockstep::sweep {

std::size_t Halving::reports_at(std::size_t rung) const {
  auto reports = static_cast<std::size_t>(first_rung);
  while (rung-- > 0) reports *= static_cast<std::size_t>(factor);
  return reports;
}

std::size_t Halving::places(std::size_t rivals) const {
  return std::max<std::size_t>(1, (rivals + 1) / static_cast<std::size_t>(factor));
}

bool is_better(double value, double than, bool maximize) {
  if (!std::isfinite(value) || !std::isfinite(than)) return std::isfinite(value);
  return maximize ? value > than : value < than;
}

std::size_t place_among(double value, const std::vector<double>& rivals, bool maximize) {
  if (!std::isfinite(value)) return rivals.size() + 1;
  const auto beats_it = [&](double rival) { return is_better(rival, value, maximize); };
  return static_cast<std::size_t>(std::ranges::count_if(rivals, beats_it)) + 1;
}

}  // namespace lockstep::sweep
