#pragma once
#include <cstdint>
#include <vector>

#include "vision/images/crop.h"

namespace lockstep::vision {

enum class Filter : std::uint8_t { kBilinear, kBicubic };

/// Weights are fixed-point numbers with this many bits of fraction. Pillow's are too, so resizing
/// gives the very same pixels as it does, on any processor.
inline constexpr int kWeightBits = 22;

/// An antialiasing filter along one axis. Result `i` is the sum, for `k` below `count`, of
/// `weights[i * count + k]` times source pixel `first[i] + k`.
struct Taps {
  int count = 0;
  std::vector<int> first;
  std::vector<std::int32_t> weights;
  int begin = 0;  ///< The source pixels read are [begin, end).
  int end = 0;

  [[nodiscard]] int results() const { return static_cast<int>(first.size()); }
};

/// Taps for `results` pixels of `span`, last to first if `reversed`. They read nothing outside it.
[[nodiscard]] Taps make_taps(const Span& span, int results, Filter filter, bool reversed = false);

}  // namespace lockstep::vision
