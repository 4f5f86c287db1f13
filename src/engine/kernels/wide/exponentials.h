#pragma once
#include <limits>
#include <numbers>

#include "engine/kernels/wide/lanes.h"

// Softmax and GELU.
namespace lockstep::kernels::wide {

/// For arguments up to 88. It is 0 where the result would be denormal, and NaN for NaN.
template <typename Lanes>
[[gnu::always_inline]] inline Lanes exponential(Lanes x) {
  constexpr float kRounder = 0x1.8p23F + 127;  // Leaves the biased exponent in the lowest bits.
  constexpr float kLog2High = 355.0F / 512;    // Short, so that its multiples are exact.
  constexpr auto kLog2Low = static_cast<float>(std::numbers::ln2 - kLog2High);
  const Lanes rounded = x * std::numbers::log2e_v<float> + kRounder;
  const Lanes twos = rounded - kRounder;
  const Lanes rest = x - twos * kLog2High - twos * kLog2Low;
  auto series = all<Lanes>(1.0F / 5040);
  for (const float factorial : {720.0F, 120.0F, 24.0F, 6.0F, 2.0F, 1.0F, 1.0F}) {
    series = series * rest + 1 / factorial;
  }
  const auto power = __builtin_bit_cast(Lanes, __builtin_bit_cast(Integers<Lanes>, rounded) << 23);
  return x < -87.0F ? Lanes{} : series * power;
}

/// The product is rounded by itself. Fused with what follows, a huge score would not cancel.
template <typename Lanes, typename Part>
[[gnu::always_inline]] inline Lanes scaled_score(const float* scores, const float* mask, Index at,
                                                 const Part& part, float scale) {
  Lanes scaled = part.load(scores + at) * scale;
  asm("" : "+v"(scaled));
  return mask ? scaled + part.load(mask + at) : scaled;
}

template <typename Lanes>
[[gnu::flatten]] float softmax(float* scores, const float* mask, Index length, float scale) {
  constexpr float kLowest = -std::numeric_limits<float>::infinity();
  const auto greater = [](auto one, auto other) { return one > other ? one : other; };
  const auto score = [&](Index at, auto part) {
    return scaled_score<Lanes>(scores, mask, at, part, scale);
  };
  auto largest = all<Lanes>(kLowest);
  over<Lanes>(length, [&](Index at, auto part) {
    largest = greater(part.keep(score(at, part), kLowest), largest);
  });
  float top = across(largest, greater);
  if (top == kLowest) top = 0;
  Lanes sums{};
  over<Lanes>(length, [&](Index at, auto part) {
    const Lanes value = exponential(score(at, part) - top);
    part.store(scores + at, value);
    sums += part.keep(value);
  });
  const float sum = total(sums) == 0 ? 1 : total(sums);
  const float inverse = 1 / sum;
  over<Lanes>(length, [&](Index at, auto part) {
    part.store(scores + at, part.load(scores + at) * inverse);
  });
  return top + __builtin_logf(sum);
}

template <typename Lanes>
[[gnu::flatten]] void softmax_backward(float* scores, const float* mask, Index length, float scale,
                                       float log_sum, float expected, float* gradient) {
  over<Lanes>(length, [&](Index at, auto part) {
    const Lanes below = scaled_score<Lanes>(scores, mask, at, part, scale) - log_sum;
    const Lanes value = exponential(below > 0 ? Lanes{} : below);
    part.store(scores + at, value);
    part.store(gradient + at, value * (part.load(gradient + at) - expected) * scale);
  });
}

/// The normal distribution's tail is by formula 26.2.17 of Abramowitz and Stegun, to within 8e-8.
template <typename Lanes>
[[gnu::flatten]] void gelu(const float* x, const float* gradient, Index length, float* out) {
  constexpr auto kPeak = static_cast<float>(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  over<Lanes>(length, [&](Index at, auto part) {
    const Lanes value = part.load(x + at);
    const Lanes density = kPeak * exponential(-0.5F * value * value);
    const Lanes t = 1 / (1 + 0.2316419F * (value < 0 ? -value : value));
    auto series = all<Lanes>(1.330274429F);
    for (const float factor : {-1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F}) {
      series = series * t + factor;
    }
    const Lanes tail = density * series * t;
    const Lanes below = value < 0 ? tail : 1 - tail;
    part.store(out + at,
               gradient ? part.load(gradient + at) * (below + value * density) : value * below);
  });
}

}  // namespace lockstep::kernels::wide
