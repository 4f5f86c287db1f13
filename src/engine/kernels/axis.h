#pragma once
#include <cstdint>

namespace lockstep::kernels {

/// How a window slides along one axis.
struct Axis {
  std::int64_t input;
  std::int64_t output;
  std::int64_t window;
  std::int64_t stride;
  std::int64_t padding;
  std::int64_t dilation = 1;  ///< Pooling and unfolding take no other.

  [[gnu::always_inline, nodiscard]] std::int64_t start(std::int64_t at) const {
    return at * stride - padding;
  }
};

}  // namespace lockstep::kernels
