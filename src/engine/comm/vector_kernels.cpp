#include "engine/comm/vector_kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>

#include "base/vectorised.h"

namespace lockstep::kernels {
namespace {

template <typename Real>
[[gnu::always_inline]] inline void add_loop(Real* sum, const Real* addend, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) sum[i] += addend[i];
}

template <typename Real>
[[gnu::always_inline]] inline void both_loop(Real* one, Real* other, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) other[i] = one[i] += other[i];
}

// Compares bit patterns, because integer reductions vectorise and floating-point ones do not.
template <typename Bits, typename Real>
[[gnu::always_inline]] inline bool below_loop(const Real* values, std::size_t count, Real limit) {
  constexpr Bits magnitude = std::numeric_limits<Bits>::max() >> 1U;
  Bits largest = 0;
  for (std::size_t i = 0; i < count; ++i) {
    largest = std::max<Bits>(largest, std::bit_cast<Bits>(values[i]) & magnitude);
  }
  return largest < std::bit_cast<Bits>(limit);
}

template <typename Real>
[[gnu::always_inline]] inline double squares_loop(const Real* values, std::size_t count) {
  constexpr std::size_t kLanes = 32;
  std::array<double, kLanes> sums{};
  std::size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (std::size_t lane = 0; lane < kLanes; ++lane) {
      sums[lane] += static_cast<double>(values[i + lane]) * values[i + lane];
    }
  }
  for (; i < count; ++i) sums[0] += static_cast<double>(values[i]) * values[i];
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace

LOCKSTEP_VECTORISED void add(float* sum, const float* addend, std::size_t count) {
  add_loop(sum, addend, count);
}
LOCKSTEP_VECTORISED void add(double* sum, const double* addend, std::size_t count) {
  add_loop(sum, addend, count);
}
LOCKSTEP_VECTORISED void add_to_both(float* one, float* other, std::size_t count) {
  both_loop(one, other, count);
}
LOCKSTEP_VECTORISED void add_to_both(double* one, double* other, std::size_t count) {
  both_loop(one, other, count);
}
LOCKSTEP_VECTORISED bool all_below(const float* values, std::size_t count, float limit) {
  return below_loop<std::uint32_t>(values, count, limit);
}
LOCKSTEP_VECTORISED bool all_below(const double* values, std::size_t count, double limit) {
  return below_loop<std::uint64_t>(values, count, limit);
}
LOCKSTEP_VECTORISED double sum_of_squares(const float* values, std::size_t count) {
  return squares_loop(values, count);
}
LOCKSTEP_VECTORISED double sum_of_squares(const double* values, std::size_t count) {
  return squares_loop(values, count);
}

LOCKSTEP_VECTORISED void adam(AdamStep step, float* __restrict values,
                              const float* __restrict gradients, float* __restrict means,
                              float* __restrict squares, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    const float gradient = gradients[i] + step.decay * values[i];
    means[i] += step.mean_rate * (gradient - means[i]);
    squares[i] = step.beta2 * squares[i] + step.square_rate * gradient * gradient;
    values[i] = values[i] * step.shrink -
                step.step_size * means[i] / (std::sqrt(squares[i]) * step.root_scale + step.eps);
  }
}

}  // namespace lockstep::kernels
