#pragma once
#include <cstddef>
#include <vector>

namespace lockstep::sweep {

/// Asynchronous successive halving (Li et al., 2020), in the form that stops trials and never
/// pauses one. A trial is judged once at each rung, against those that got there before it.
struct Halving {
  int first_rung = 1;
  int factor = 2;

  /// How many times a trial has reported its metric when it reaches `rung`, counted from 0.
  [[nodiscard]] std::size_t reports_at(std::size_t rung) const;

  /// How many of `rivals` and the trial itself go on: one in `factor`, and at least one.
  [[nodiscard]] std::size_t places(std::size_t rivals) const;

  bool operator==(const Halving&) const = default;
};

/// Strictly. Any finite value is better than one that is not.
[[nodiscard]] bool is_better(double value, double than, bool maximize);

/// 1 if none of `rivals` is better than `value`. A value that is not finite comes last.
[[nodiscard]] std::size_t place_among(double value, const std::vector<double>& rivals,
                                      bool maximize);

}  // namespace lockstep::sweep
