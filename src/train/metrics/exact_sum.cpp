#include "train/metrics/exact_sum.h"

#include <cmath>
#include <utility>

namespace lockstep {
namespace {

/// a + b as the rounded sum and what the rounding lost (Knuth's two-sum).
std::pair<double, double> two_sum(double a, double b) {
  const double sum = a + b;
  const double b_share = sum - a;
  return {sum, (a - (sum - b_share)) + (b - b_share)};
}

}  // namespace

void ExactSum::add(double term) {
  const double rough = parts_.empty() ? term : term + parts_.back();
  if (!std::isfinite(rough)) {
    parts_ = {rough};
    return;
  }
  std::size_t kept = 0;
  for (const double part : parts_) {
    const auto [sum, lost] = two_sum(term, part);
    if (lost != 0) parts_[kept++] = lost;
    term = sum;
  }
  parts_.resize(kept);
  if (term != 0) parts_.push_back(term);
}

double ExactSum::value() const {
  if (parts_.empty()) return 0;
  double total = parts_.back();
  for (auto part = parts_.rbegin() + 1; part != parts_.rend(); ++part) {
    const auto [sum, lost] = two_sum(total, *part);
    total = sum;
    if (lost == 0) continue;
    // The smaller parts matter only if that was a tie, which they then break.
    const bool pushed_further = part + 1 != parts_.rend() && (part[1] < 0) == (lost < 0);
    const double neighbour = total + 2 * lost;
    return pushed_further && neighbour - total == 2 * lost ? neighbour : total;
  }
  return total;
}

}  // namespace lockstep
