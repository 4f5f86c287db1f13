#pragma once
#include <cstdint>
#include <vector>

namespace lockstep::vision {

/// Labelled 8-bit images of one size, all in memory.
struct ImageSet {
  std::int64_t count = 0;
  std::int64_t channels = 0;
  std::int64_t height = 0;
  std::int64_t width = 0;
  int classes = 0;
  std::vector<std::uint8_t> pixels;  ///< count x channels x height x width.
  std::vector<std::uint8_t> labels;  ///< One for each image, in [0, classes).
};

enum class Split : std::uint8_t { kTrain, kTest };

}  // namespace lockstep::vision
