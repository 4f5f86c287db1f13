#pragma once
#include <vector>

namespace lockstep {

/// A sum of doubles with no rounding until it is read, so its value does not depend on the order
/// of the terms or on how they were divided among ranks. (Shewchuk's non-overlapping expansions.)
class ExactSum {
 public:
  void add(double term);
  void clear() { parts_.clear(); }
  /// The true sum, correctly rounded; infinite or NaN if a term was.
  [[nodiscard]] double value() const;
  /// A few numbers with the same true sum.
  [[nodiscard]] const std::vector<double>& parts() const { return parts_; }

 private:
  std::vector<double> parts_;  // Ascending in magnitude, or a single value that is not finite.
};

}  // namespace lockstep
