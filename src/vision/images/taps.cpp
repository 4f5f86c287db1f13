#include "vision/images/taps.h"

#include <algorithm>
#include <cmath>

namespace lockstep::vision {
namespace {

double weight_at(Filter filter, double offset) {
  const double x = std::abs(offset);
  if (filter == Filter::kBilinear) return std::max(1 - x, 0.0);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;  // Keys's cubic, with a = -0.5.
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

/// The source pixels [begin, end) that one result reads, around `centre`.
struct Window {
  double centre;
  int begin;
  int end;
};

}  // namespace

Taps make_taps(const Span& span, int results, Filter filter, bool reversed) {
  const double scale = span.length / span.resized;
  const double stretch = std::max(scale, 1.0);
  const double reach = stretch * (filter == Filter::kBilinear ? 1 : 2);
  // Counting from the span's first pixel rounds as if it had been cut out before resizing.
  const int origin = static_cast<int>(span.begin);
  const double start = span.begin - origin;
  const int limit = static_cast<int>(std::ceil(start + span.length));

  Taps taps;
  std::vector<Window> windows(results);
  for (int i = 0; i < results; ++i) {
    const double centre = start + (span.skipped + i + 0.5) * scale;
    windows[i] = {centre, std::max(static_cast<int>(std::lround(centre - reach)), 0),
                  std::min(static_cast<int>(std::lround(centre + reach)), limit)};
    taps.count = std::max(taps.count, windows[i].end - windows[i].begin);
  }
  taps.begin = origin + windows.front().begin;
  taps.end = origin + windows.back().end;
  if (reversed) std::ranges::reverse(windows);

  taps.first.resize(results);
  taps.weights.resize(static_cast<std::size_t>(results) * taps.count);
  std::vector<double> exact(taps.count);
  for (int i = 0; i < results; ++i) {
    const auto [centre, begin, end] = windows[i];
    double total = 0;
    for (int x = begin; x < end; ++x) {
      total += exact[x - begin] = weight_at(filter, (x - centre + 0.5) * (1 / stretch));
    }
    // A narrow window is padded with zeros, on the side where there are pixels to read.
    taps.first[i] = std::min(origin + begin, taps.end - taps.count);
    std::int32_t* weight = &taps.weights[i * taps.count + origin + begin - taps.first[i]];
    for (int k = 0; k < end - begin; ++k) {
      const double scaled = exact[k] / total * (1 << kWeightBits);
      weight[k] = static_cast<std::int32_t>(scaled + std::copysign(0.5, scaled));
    }
  }
  return taps;
}

}  // namespace lockstep::vision
