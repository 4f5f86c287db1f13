#include "vision/images/value_range.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "vision/images/codecs/decoder.h"
#include "vision/images/image_file.h"

namespace lockstep::vision {
namespace {

/// NaN, the infinities and a float's extremes all stand for "no data" in practice.
bool is_missing(float value) { return std::isnan(value) || std::abs(value) > 1e38F; }

std::optional<ValueSummary> summary_of(const DeepPixels& pixels, float full_scale) {
  constexpr std::size_t kSampled = 1 << 16;
  // One more than a multiple of 6 steps through all channels, and through odd and even columns.
  const std::size_t step = pixels.values().size() / kSampled / 6 * 6 + 1;
  std::vector<float> sample;
  ValueSummary summary{.full_scale = full_scale, .least = HUGE_VALF, .most = -HUGE_VALF};
  std::size_t until_next = 0;
  for (const float value : pixels.values()) {
    if (is_missing(value)) continue;
    summary.least = std::min(summary.least, value);
    summary.most = std::max(summary.most, value);
    if (until_next-- > 0) continue;
    sample.push_back(value);
    until_next = step - 1;
  }
  if (sample.empty()) return std::nullopt;
  const auto tail = std::ssize(sample) / 100;
  std::ranges::nth_element(sample, sample.begin() + tail);
  summary.low = sample[tail];
  std::ranges::nth_element(sample, sample.begin() + tail, std::greater());
  summary.high = sample[tail];
  return summary;
}

/// From the lowest `low` to the highest `high`, leaving out `outliers` images at each end.
template <typename Low, typename High>
ValueRange envelope(const std::vector<ValueSummary>& images, std::size_t outliers, Low low,
                    High high) {
  std::vector<double> lows;
  std::vector<double> highs;
  for (const ValueSummary& image : images) {
    lows.push_back(std::invoke(low, image));
    highs.push_back(std::invoke(high, image));
  }
  std::ranges::sort(lows);
  std::ranges::sort(highs, std::greater());
  return {lows[outliers], highs[outliers]};
}

}  // namespace

std::optional<ValueSummary> summarise_values(const Path& file) {
  try {
    if (!may_be_deep(read_image_file(file, kSignatureBytes))) return ValueSummary{};
    const std::string bytes = read_image_file(file);
    const Decoder decoder = open_image(bytes);
    if (!decoder.header.depth) return ValueSummary{};
    return summary_of(decoder.decode_deep(), decoder.header.depth->full_scale);
  } catch (const BadImage&) {
    return std::nullopt;  // It is reported when training reaches it.
  }
}

ValueRange choose_range(const std::vector<ValueSummary>& images) {
  std::vector<ValueSummary> deep = images;
  std::erase_if(deep, [](const ValueSummary& image) { return image.full_scale == 0; });
  if (deep.empty()) return {};

  // A few blank or saturated frames must not decide.
  const std::size_t outliers = (deep.size() + 8) / 16;
  const ValueRange shares = envelope(
      deep, outliers, [](const ValueSummary& image) { return image.low / image.full_scale; },
      [](const ValueSummary& image) { return image.high / image.full_scale; });
  const bool within_scale = shares.black >= 0 && shares.white <= 1;
  // 64 of 255 levels: more than 14-bit values in a 16-bit file can reach.
  const bool wide = shares.white - shares.black >= 0.25;
  // Among 8-bit images, deep ones that are not nearly black should look as they do.
  const bool mixed = 4 * deep.size() <= 3 * images.size() && shares.white >= 0.125;
  if (within_scale && (wide || mixed)) return {};

  ValueRange used = envelope(deep, outliers, &ValueSummary::low, &ValueSummary::high);
  if (used.white <= used.black) {  // Small marks on a flat ground.
    used = envelope(deep, 0, &ValueSummary::least, &ValueSummary::most);
  }
  return used.white > used.black ? used : ValueRange{};
}

void apply_range(DeepPixels& pixels, double black, double white) {
  constexpr double kFurthest = 12;  // Past any 16-bit value, however narrow the range.
  const double gain = 1 / (white - black);
  for (float& value : pixels.values()) {
    double share = is_missing(value) ? 0 : (value - black) * gain;
    if (share > 1) share = 1 + std::min(std::log(share), kFurthest);
    if (share < 0) share = -std::min(std::log1p(-share), kFurthest);
    value = static_cast<float>(255 * share);
  }
}

}  // namespace lockstep::vision
