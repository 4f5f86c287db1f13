#include "engine/kernels/loops.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <utility>
#include <vector>

#include "base/vectorised.h"

namespace lockstep::kernels {
namespace {

using Index = std::int64_t;
using Bfloat16 = std::uint16_t;

// Float sums run over this many pixels, which stay in the cache, and then go into doubles.
constexpr Index kRun = 64;

[[gnu::always_inline]] inline float widen(float value) { return value; }
[[gnu::always_inline]] inline float widen(Bfloat16 value) {
  return std::bit_cast<float>(std::uint32_t{value} << 16U);
}
[[gnu::always_inline]] inline void store(float& place, float value) { place = value; }
[[gnu::always_inline]] inline void store(Bfloat16& place, float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t rounded = (bits + 0x7fffU + (bits >> 16U & 1U)) >> 16U;  // Ties to even.
  place = (bits & 0x7fffffffU) > 0x7f800000U ? 0x7fc0U : rounded;
}

template <typename T>
[[gnu::always_inline]] inline void moments(const Pixels& pixels, const T* x,
                                           double* __restrict mean, double* __restrict squares) {
  const Index channels = pixels.channels;
  std::fill_n(mean, channels, 0.0);
  std::fill_n(squares, channels, 0.0);
  std::vector<float> scratch(2 * channels);
  float* __restrict const run_mean = scratch.data();
  float* __restrict const run_squares = run_mean + channels;
  for (Index done = 0; done < pixels.count; done += kRun) {
    const Index run = std::min(kRun, pixels.count - done);
    const T* __restrict const begin = x + (pixels.first + done) * channels;
    for (Index c = 0; c < channels; ++c) run_mean[c] = run_squares[c] = 0;
    for (Index p = 0; p < run; ++p) {
      for (Index c = 0; c < channels; ++c) run_mean[c] += widen(begin[p * channels + c]);
    }
    for (Index c = 0; c < channels; ++c) run_mean[c] /= static_cast<float>(run);
    for (Index p = 0; p < run; ++p) {
      for (Index c = 0; c < channels; ++c) {
        const float distance = widen(begin[p * channels + c]) - run_mean[c];
        run_squares[c] += distance * distance;
      }
    }
    const double share = static_cast<double>(run) / static_cast<double>(done + run);
    for (Index c = 0; c < channels; ++c) {  // Chan's rule, which cancels nothing.
      const double shift = run_mean[c] - mean[c];
      mean[c] += shift * share;
      squares[c] += run_squares[c] + shift * shift * static_cast<double>(done) * share;
    }
  }
}

template <typename T>
[[gnu::always_inline]] inline void sums(const Pixels& pixels, const T* __restrict gradient,
                                        const T* __restrict x, const float* __restrict mean,
                                        double* __restrict sum, double* __restrict product) {
  const Index channels = pixels.channels;
  std::fill_n(sum, channels, 0.0);
  std::fill_n(product, channels, 0.0);
  std::vector<float> scratch(2 * channels);
  float* __restrict const run_sum = scratch.data();
  float* __restrict const run_product = run_sum + channels;
  for (Index done = 0; done < pixels.count; done += kRun) {
    const Index end = pixels.first + std::min(done + kRun, pixels.count);
    for (Index c = 0; c < channels; ++c) run_sum[c] = run_product[c] = 0;
    for (Index p = pixels.first + done; p < end; ++p) {
      for (Index c = 0; c < channels; ++c) {
        const float value = widen(gradient[p * channels + c]);
        run_sum[c] += value;
        run_product[c] += value * (widen(x[p * channels + c]) - mean[c]);
      }
    }
    for (Index c = 0; c < channels; ++c) {
      sum[c] += run_sum[c];
      product[c] += run_product[c];
    }
  }
}

template <typename T>
[[gnu::always_inline]] inline void apply(const Pixels& pixels, const Affine& affine,
                                         const T* __restrict x, const T* __restrict other,
                                         T* __restrict out) {
  const Index channels = pixels.channels;
  const auto [centre, scale, shift, other_scale] = affine;
  for (Index p = pixels.first; p < pixels.first + pixels.count; ++p) {
    for (Index c = 0, i = p * channels; c < channels; ++c, ++i) {
      const float value = (widen(x[i]) - centre[c]) * scale[c] + shift[c];
      store(out[i], other == nullptr ? value : value + widen(other[i]) * other_scale[c]);
    }
  }
}

/// Calls `visit` with each place in a window, counted row by row, and its pixel: -1 in the padding.
template <typename Visit>
[[gnu::always_inline]] inline void over_window(const Windows& windows, Index number,
                                               const Visit& visit) {
  const Index top = windows.y.start(number / windows.x.output);
  const Index left = windows.x.start(number % windows.x.output);
  for (Index y = top, place = 0; y < top + windows.y.window; ++y) {
    for (Index x = left; x < left + windows.x.window; ++x, ++place) {
      const bool inside = y >= 0 && y < windows.y.input && x >= 0 && x < windows.x.input;
      visit(place, inside ? y * windows.x.input + x : -1);
    }
  }
}

Index inputs_of(const Windows& windows) { return windows.y.input * windows.x.input; }
Index outputs_of(const Windows& windows) { return windows.y.output * windows.x.output; }
Index places_of(const Windows& windows) { return windows.y.window * windows.x.window; }

// Selects through masks, since the compiler will not vectorise a branch on a comparison of floats.
template <typename T>
[[gnu::always_inline]] inline void keep_greater(const T* __restrict values, Index count,
                                                std::int32_t pixel, float* __restrict best,
                                                std::int32_t* __restrict best_at) {
  for (Index c = 0; c < count; ++c) {
    const auto bits = std::bit_cast<std::int32_t>(widen(values[c]));
    const std::int32_t is_nan = (bits & 0x7fffffff) > 0x7f800000 ? -1 : 0;
    const std::int32_t wins = (widen(values[c]) > best[c] ? -1 : 0) | is_nan;
    best[c] = std::bit_cast<float>((bits & wins) | (std::bit_cast<std::int32_t>(best[c]) & ~wins));
    best_at[c] = (pixel & wins) | (best_at[c] & ~wins);
  }
}

template <typename T>
[[gnu::always_inline]] inline void pool(const Windows& windows, Index image, const T* x,
                                        T* __restrict out, Index* __restrict where) {
  const Index channels = windows.channels;
  std::vector<float> best_memory(channels);
  std::vector<std::int32_t> best_at_memory(channels);
  float* __restrict const best = best_memory.data();
  std::int32_t* __restrict const best_at = best_at_memory.data();
  for (Index number = 0; number < outputs_of(windows); ++number) {
    bool is_first = true;
    over_window(windows, number, [&](Index /*place*/, Index pixel) __attribute__((always_inline)) {
      if (pixel < 0) return;
      if (std::exchange(is_first, false)) {
        std::fill_n(best, channels, -std::numeric_limits<float>::infinity());
        std::fill_n(best_at, channels, static_cast<std::int32_t>(pixel));
      }
      keep_greater(x + (image * inputs_of(windows) + pixel) * channels, channels,
                   static_cast<std::int32_t>(pixel), best, best_at);
    });
    for (Index c = 0, i = (image * outputs_of(windows) + number) * channels; c < channels;
         ++c, ++i) {
      store(out[i], best[c]);
      where[i] = best_at[c];
    }
  }
}

template <typename T>
[[gnu::always_inline]] inline void unpool(const Windows& windows, Index image, const T* gradient,
                                          const Index* where, T* out) {
  const Index channels = windows.channels;
  T* const pixels = out + image * inputs_of(windows) * channels;
  std::memset(pixels, 0, inputs_of(windows) * channels * sizeof(T));
  for (Index number = 0; number < outputs_of(windows); ++number) {
    for (Index c = 0, i = (image * outputs_of(windows) + number) * channels; c < channels;
         ++c, ++i) {
      T& place = pixels[where[i] * channels + c];
      store(place, widen(place) + widen(gradient[i]));
    }
  }
}

template <typename T>
[[gnu::always_inline]] inline void fold(const Windows& windows, Index image, const T* rows,
                                        T* __restrict out) {
  const Index channels = windows.channels;
  std::vector<float> totals(inputs_of(windows) * channels);
  for (Index number = 0; number < outputs_of(windows); ++number) {
    const Index row = (image * outputs_of(windows) + number) * places_of(windows);
    over_window(windows, number, [&](Index place, Index pixel) __attribute__((always_inline)) {
      if (pixel < 0) return;
      float* __restrict const total = &totals[pixel * channels];
      for (Index c = 0; c < channels; ++c) total[c] += widen(rows[(row + place) * channels + c]);
    });
  }
  for (Index i = 0; i < std::ssize(totals); ++i) store(out[image * totals.size() + i], totals[i]);
}

template <typename T>
const T* as(const void* data) {
  return static_cast<const T*>(data);
}
template <typename T>
T* as(void* data) {
  return static_cast<T*>(data);
}

}  // namespace

LOCKSTEP_VECTORISED void channel_moments(const Pixels& pixels, const void* x, double* mean,
                                         double* squares) {
  pixels.is_bfloat16 ? moments(pixels, as<Bfloat16>(x), mean, squares)
                     : moments(pixels, as<float>(x), mean, squares);
}

LOCKSTEP_VECTORISED void channel_sums(const Pixels& pixels, const void* gradient, const void* x,
                                      const float* mean, double* sum, double* product) {
  pixels.is_bfloat16 ? sums(pixels, as<Bfloat16>(gradient), as<Bfloat16>(x), mean, sum, product)
                     : sums(pixels, as<float>(gradient), as<float>(x), mean, sum, product);
}

LOCKSTEP_VECTORISED void channel_affine(const Pixels& pixels, const Affine& affine, const void* x,
                                        const void* other, void* out) {
  pixels.is_bfloat16
      ? apply(pixels, affine, as<Bfloat16>(x), as<Bfloat16>(other), as<Bfloat16>(out))
      : apply(pixels, affine, as<float>(x), as<float>(other), as<float>(out));
}

LOCKSTEP_VECTORISED void max_pool_image(const Windows& windows, std::int64_t image, const void* x,
                                        void* out, std::int64_t* where) {
  windows.is_bfloat16 ? pool(windows, image, as<Bfloat16>(x), as<Bfloat16>(out), where)
                      : pool(windows, image, as<float>(x), as<float>(out), where);
}

void max_pool_image_backward(const Windows& windows, std::int64_t image, const void* gradient,
                             const std::int64_t* where, void* out) {
  windows.is_bfloat16 ? unpool(windows, image, as<Bfloat16>(gradient), where, as<Bfloat16>(out))
                      : unpool(windows, image, as<float>(gradient), where, as<float>(out));
}

void unfold_image(const Windows& windows, std::int64_t image, const void* x, void* rows) {
  const Index bytes = windows.channels * (windows.is_bfloat16 ? 2 : 4);
  for (Index number = 0; number < outputs_of(windows); ++number) {
    char* const row =
        as<char>(rows) + (image * outputs_of(windows) + number) * places_of(windows) * bytes;
    over_window(windows, number, [&](Index place, Index pixel) {
      pixel < 0 ? std::memset(row + place * bytes, 0, bytes)
                : std::memcpy(row + place * bytes,
                              as<char>(x) + (image * inputs_of(windows) + pixel) * bytes, bytes);
    });
  }
}

LOCKSTEP_VECTORISED void fold_image(const Windows& windows, std::int64_t image, const void* rows,
                                    void* out) {
  windows.is_bfloat16 ? fold(windows, image, as<Bfloat16>(rows), as<Bfloat16>(out))
                      : fold(windows, image, as<float>(rows), as<float>(out));
}

}  // namespace lockstep::kernels
