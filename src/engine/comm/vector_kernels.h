#pragma once
#include <cstddef>
#include <limits>

/// Single-threaded loops over flat buffers, whose results do not depend on any thread count.
namespace lockstep::kernels {

/// sum[i] += addend[i]
void add(float* sum, const float* addend, std::size_t count);
void add(double* sum, const double* addend, std::size_t count);

/// one[i] = other[i] = one[i] + other[i]
void add_to_both(float* one, float* other, std::size_t count);
void add_to_both(double* one, double* other, std::size_t count);

/// In magnitude. NaN is below nothing.
[[nodiscard]] bool all_below(const float* values, std::size_t count, float limit);
[[nodiscard]] bool all_below(const double* values, std::size_t count, double limit);

template <typename Real>
[[nodiscard]] bool all_finite(const Real* values, std::size_t count) {
  return all_below(values, count, std::numeric_limits<Real>::infinity());
}

[[nodiscard]] double sum_of_squares(const float* values, std::size_t count);
[[nodiscard]] double sum_of_squares(const double* values, std::size_t count);

/// One step of Adam or AdamW, with the bias corrections folded in.
struct AdamStep {
  float shrink;  ///< AdamW's factor on the weights.
  float decay;   ///< Adam's share of the weights in the gradient.
  float mean_rate;
  float beta2;
  float square_rate;
  float step_size;
  float root_scale;
  float eps;
};
void adam(AdamStep step, float* values, const float* gradients, float* means, float* squares,
          std::size_t count);

}  // namespace lockstep::kernels
