#pragma once
#include <limits>

#include "engine/kernels/wide/lanes.h"

namespace lockstep::kernels::wide {

template <typename Lanes>
[[gnu::flatten]] void max_pool(const Axis& y, const Axis& x, Index channels, const float* image,
                               float* out, float* where) {
  const Index width = x.input;
  for (Index row = 0; row < y.output; ++row) {
    const Index top = std::max<Index>(y.start(row), 0);
    const Index bottom = std::min(y.start(row) + y.window, y.input);
    for (Index column = 0; column < x.output; ++column, out += channels, where += channels) {
      const Index left = std::max<Index>(x.start(column), 0);
      const Index right = std::min(x.start(column) + x.window, width);
      for (Index c = 0; c < channels; c += kWidth<Lanes>) {
        auto best = all<Lanes>(-std::numeric_limits<float>::infinity());
        auto place = all<Lanes>(static_cast<float>(top * width + left));
        for (Index line = top * width; line < bottom * width; line += width) {
          auto here = all<Lanes>(static_cast<float>(line + left));
          for (Index pixel = line + left; pixel < line + right; ++pixel, here += 1) {
            const auto value = load<Lanes>(image + pixel * channels + c);
            const auto wins =
                (value > best) | (value != value);  // NOLINT(misc-redundant-expression)
            best = wins ? value : best;
            place = wins ? here : place;
          }
        }
        store(out + c, best);
        store(where + c, place);
      }
    }
  }
}

template <typename Lanes>
void widen(const float* whole_numbers, Index count, Index* out) {
  for (Index i = 0; i < count; ++i) out[i] = static_cast<std::int32_t>(whole_numbers[i]);
}

}  // namespace lockstep::kernels::wide
