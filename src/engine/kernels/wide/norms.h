#pragma once
#include <utility>

#include "engine/kernels/wide/lanes.h"

// Sums and rescalings, for batch norm and layer norm.
namespace lockstep::kernels::wide {

/// How far ahead of a value to fetch: to the next run, or past short ones to a later channel.
[[gnu::always_inline]] inline Index lead_in(Runs runs) {
  constexpr Index kLong = 256;
  return runs.length >= kLong && runs.count > 1 ? runs.stride : std::max(runs.length, 4 * kPanel);
}

/// The sum of `term(at, part)` over all runs. Floats add up short stretches, and a double those.
template <typename Lanes, typename Term>
[[gnu::always_inline]] inline double sum_over_runs(Runs runs, const Term& term) {
  constexpr Index kStretch = 1024;
  double sum = 0;
  Lanes stretch{};
  Index held = 0;
  for (Index run = 0; run < runs.count; ++run) {
    for (Index done = 0; done < runs.length; done += kStretch) {
      const Index first = run * runs.stride + done;
      const Index count = std::min(kStretch, runs.length - done);
      stretch +=
          sum_over<Lanes>(count, [&](Index at, auto part) { return term(first + at, part); });
      held += in_whole_panels(count);
      if (held < kStretch) continue;
      sum += total(std::exchange(stretch, Lanes{}));
      held = 0;
    }
  }
  return sum + total(stretch);
}

template <typename Lanes>
[[gnu::flatten]] float dot(const float* one, const float* other, Index length) {
  return total(sum_over<Lanes>(
      length, [&](Index at, auto part) { return part.load(one + at) * part.load(other + at); }));
}

template <typename Lanes>
[[gnu::flatten]] Moments moments(const float* x, Runs runs) {
  const auto count = static_cast<double>(runs.count * runs.length);
  const Index lead = lead_in(runs);
  // Equal values then have exactly their own mean. As the median of three, it is no lone outlier.
  const float middle = x[runs.count / 2 * runs.stride + runs.length / 2];
  const float last = x[(runs.count - 1) * runs.stride + runs.length - 1];
  const float origin = std::max(std::min(*x, last), std::min(std::max(*x, last), middle));
  const auto value = [&](Index at, auto part) {
    __builtin_prefetch(x + at + lead, 0, 2);
    return part.load(x + at) - origin;
  };
  const double mean = origin + sum_over_runs<Lanes>(runs, value) / count;
  const auto centre = static_cast<float>(mean);
  return {mean, sum_over_runs<Lanes>(runs, [&](Index at, auto part) {
            const Lanes distance = part.load(x + at) - centre;
            return distance * distance;
          })};
}

template <typename Lanes>
[[gnu::flatten]] GradientSums gradient_sums(const float* gradient, const float* x, Runs runs,
                                            float centre) {
  const auto alone = [&](Index at, auto part) { return part.load(gradient + at); };
  if (x == nullptr) return {sum_over_runs<Lanes>(runs, alone), 0};
  const Index lead = lead_in(runs);
  const double product = sum_over_runs<Lanes>(runs, [&](Index at, auto part) {
    __builtin_prefetch(gradient + at + lead, 0, 2);
    __builtin_prefetch(x + at + lead, 0, 2);
    return alone(at, part) * (part.load(x + at) - centre);
  });
  return {sum_over_runs<Lanes>(runs, alone), product};
}

template <typename Lanes>
[[gnu::flatten]] void rescale(const float* x, const float* other, Runs runs, Rescaling how,
                              float* out) {
  const Index lead = lead_in(runs);
  for (Index run = 0; run < runs.count; ++run) {
    over<Lanes>(runs.length, [&](Index i, auto part) {
      const Index at = run * runs.stride + i;
      __builtin_prefetch(out + at + lead, 0, 2);
      const Lanes value = (part.load(x + at) - how.centre) * how.scale + how.shift;
      part.store(out + at, other ? value + part.load(other + at) * how.other_scale : value);
    });
  }
}

template <typename Lanes>
[[gnu::flatten]] void add_runs(const float* x, Runs runs, float* sums) {
  over<Lanes>(runs.length, [&](Index at, auto part) {
    Lanes sum{};
    for (Index run = 0; run < runs.count; ++run) sum += part.load(x + run * runs.stride + at);
    part.store(sums + at, part.load(sums + at) + sum);
  });
}

template <typename Lanes>
[[gnu::flatten]] void normalize_row(const NormalizedRow& given, const float* bias, float* out) {
  const NormalizedRow row = given;
  over<Lanes>(row.length, [&](Index at, auto part) {
    const Lanes normal = (part.load(row.x + at) - row.mean) * row.inverse;
    part.store(out + at, normal * part.load(row.weight + at) + part.load(bias + at));
  });
}

template <typename Lanes>
[[gnu::flatten]] void normalize_row_backward(const NormalizedRow& given, const float* gradient,
                                             float* of_x, float* of_weight, float* of_bias) {
  const NormalizedRow row = given;
  const auto normal = [&](Index at, auto part) {
    return part.keep((part.load(row.x + at) - row.mean) * row.inverse);
  };
  const auto weighted = [&](Index at, auto part) {
    return part.load(gradient + at) * part.load(row.weight + at);
  };
  Lanes sum{};
  Lanes product{};
  over<Lanes>(row.length, [&](Index at, auto part) {
    sum += weighted(at, part);
    product += weighted(at, part) * normal(at, part);
  });
  const float mean = total(sum) / static_cast<float>(row.length);
  const float slope = total(product) / static_cast<float>(row.length);
  over<Lanes>(row.length, [&](Index at, auto part) {
    const Lanes value = normal(at, part);
    const Lanes upstream = part.load(gradient + at);
    part.store(of_x + at, (weighted(at, part) - mean - value * slope) * row.inverse);
    part.store(of_weight + at, part.load(of_weight + at) + upstream * value);
    part.store(of_bias + at, part.load(of_bias + at) + upstream);
  });
}

}  // namespace lockstep::kernels::wide
