#pragma once
#include <array>

#include "vision/images/codecs/orientation.h"
#include "vision/images/deep_pixels.h"
#include "vision/images/pixels.h"
#include "vision/images/taps.h"

namespace lockstep::vision {

/// A channel's 8-bit value `v` becomes `v * gain + bias`.
struct Levels {
  std::array<float, 3> gain{1, 1, 1};
  std::array<float, 3> bias{0, 0, 0};
};

/// Writes `down.results()` rows of `across.results()` RGB pixels to `out`. `source` must cover
/// what the taps read, and `down` must not be reversed.
void resample(const Pixels& source, const Taps& across, const Taps& down, const Levels& levels,
              float* out);

/// The same for a deep image as it is stored, with taps for it upright. Nothing is rounded.
void resample(const DeepPixels& source, const Orientation& orientation, const Taps& across,
              const Taps& down, const Levels& levels, float* out);

}  // namespace lockstep::vision
