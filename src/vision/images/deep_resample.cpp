#include <cstddef>
#include <vector>

#include "vision/images/resample.h"

namespace lockstep::vision {

void resample(const DeepPixels& source, const Orientation& orientation, const Taps& across,
              const Taps& down, const Levels& levels, float* out) {
  constexpr float kUnit = 1.0F / (1 << kWeightBits);
  const std::ptrdiff_t channels = source.channels();
  const std::ptrdiff_t length = channels * across.results();
  const std::ptrdiff_t step =
      (orientation.transpose ? source.stride() : channels) * (orientation.mirror_x ? -1 : 1);

  std::vector<float> filtered(length * (down.end - down.begin));
  for (int y = down.begin; y < down.end; ++y) {
    const Rect start = orientation.stored_area({0, y, 1, 1}, source.size());
    const float* row = source.at(start.x, start.y);
    float* to = &filtered[(y - down.begin) * length];
    for (std::ptrdiff_t x = 0; x < across.results(); ++x) {
      const std::int32_t* weights = &across.weights[x * across.count];
      for (std::ptrdiff_t channel = 0; channel < channels; ++channel) {
        const float* from = row + across.first[x] * step + channel;
        float sum = 0;
        for (int k = 0; k < across.count; ++k)
          sum += from[k * step] * static_cast<float>(weights[k]);
        *to++ = sum * kUnit;
      }
    }
  }

  std::vector<float> sums;
  for (std::ptrdiff_t y = 0; y < down.results(); ++y) {
    sums.assign(length, 0);
    for (int k = 0; k < down.count; ++k) {
      const float* from = &filtered[(down.first[y] + k - down.begin) * length];
      const float weight = static_cast<float>(down.weights[y * down.count + k]) * kUnit;
      for (std::ptrdiff_t i = 0; i < length; ++i) sums[i] += from[i] * weight;
    }
    for (std::ptrdiff_t x = 0; x < across.results(); ++x) {
      for (std::ptrdiff_t channel = 0; channel < 3; ++channel) {
        *out++ =
            sums[x * channels + channel % channels] * levels.gain[channel] + levels.bias[channel];
      }
    }
  }
}

}  // namespace lockstep::vision
