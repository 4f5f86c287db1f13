#include "vision/images/resample.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

// Compiles a function twice, and lets the loader pick. Elsewhere the baseline's vectors will do.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define LOCKSTEP_VECTORISED [[gnu::target_clones("avx2", "default")]]
#else
#define LOCKSTEP_VECTORISED
#endif

namespace lockstep::vision {
namespace {

constexpr std::ptrdiff_t kLanes = 8;
constexpr int kBand = 4;  ///< Source rows that are filtered together, two to a vector.
constexpr std::int32_t kHalf = 1 << (kWeightBits - 1);

using Ints = std::int32_t __attribute__((vector_size(4 * kLanes)));
using Floats = float __attribute__((vector_size(4 * kLanes)));

// Vectors go by reference, since the two compilations would pass them by value differently.
template <typename Vector>
[[gnu::always_inline]] inline void load(Vector& into, const void* from) {
  std::memcpy(&into, from, sizeof(Vector));
}

[[gnu::always_inline]] inline void sum_to_level(Ints& sum) {
  sum >>= kWeightBits;
  sum = sum < 0 ? 0 : sum;
  sum = sum > 255 ? 255 : sum;
}

/// Puts each column of a band in two vectors: four lanes for a row's pixel, of which three count.
LOCKSTEP_VECTORISED void spread_band(std::array<const std::uint8_t*, kBand> rows,
                                     std::ptrdiff_t width, std::int32_t* columns) {
  static_assert(std::endian::native == std::endian::little);
  for (std::ptrdiff_t x = 0; x < width; ++x) {
#pragma GCC unroll 2
    for (int row = 0; row < kBand; row += 2, columns += kLanes) {
      std::int32_t upper = 0;
      std::int32_t lower = 0;
      load(upper, rows[row] + 3 * x);
      load(lower, rows[row + 1] + 3 * x);
      const Ints both =
          __builtin_shufflevector(Ints{} + upper, Ints{} + lower, 0, 1, 2, 3, 12, 13, 14, 15);
      const Ints levels = both >> Ints{0, 8, 16, 24, 0, 8, 16, 24} & 255;
      std::memcpy(columns, &levels, sizeof(levels));
    }
  }
}

/// Filters a band along its rows. Writes one value past the end of each.
LOCKSTEP_VECTORISED void filter_across(const std::int32_t* columns, const Taps& taps,
                                       std::array<std::int32_t*, kBand> rows) {
  using Pixel = std::int32_t __attribute__((vector_size(16)));
  const std::ptrdiff_t results = taps.results();
  const int count = taps.count;
  const int begin = taps.begin;
  const int* first = taps.first.data();
  const std::int32_t* weight = taps.weights.data();
  for (std::ptrdiff_t x = 0; x < results; ++x) {
    const std::int32_t* column = columns + 2 * kLanes * (first[x] - begin);
    Ints sums[2] = {Ints{} + kHalf, Ints{} + kHalf};
    for (int k = 0; k < count; ++k, ++weight) {
#pragma GCC unroll 2
      for (Ints& sum : sums) {
        Ints levels;
        load(levels, column);
        sum += levels * *weight;
        column += kLanes;
      }
    }
#pragma GCC unroll 2
    for (std::size_t pair = 0; pair < 2; ++pair) {
      sum_to_level(sums[pair]);
      const Pixel upper = __builtin_shufflevector(sums[pair], sums[pair], 0, 1, 2, 3);
      const Pixel lower = __builtin_shufflevector(sums[pair], sums[pair], 4, 5, 6, 7);
      std::memcpy(rows[2 * pair] + 3 * x, &upper, sizeof(upper));
      std::memcpy(rows[2 * pair + 1] + 3 * x, &lower, sizeof(lower));
    }
  }
}

/// Sums `rows` into `length` normalised values. The rows are read in whole groups of eight pixels.
LOCKSTEP_VECTORISED void filter_down(const std::vector<const std::int32_t*>& rows,
                                     const std::int32_t* weights, const float* gains,
                                     const float* biases, std::ptrdiff_t length, float* out) {
  for (std::ptrdiff_t x = 0; x < length; x += 3 * kLanes) {
    Ints sums[3] = {Ints{} + kHalf, Ints{} + kHalf, Ints{} + kHalf};
    for (std::size_t k = 0; k < rows.size(); ++k) {
#pragma GCC unroll 3
      for (int part = 0; part < 3; ++part) {
        Ints levels;
        load(levels, rows[k] + x + part * kLanes);
        sums[part] += levels * weights[k];
      }
    }
    float spill[3 * kLanes];
    float* group = length - x >= 3 * kLanes ? out + x : spill;
#pragma GCC unroll 3
    for (int part = 0; part < 3; ++part) {
      Floats gain;
      Floats bias;
      load(gain, gains + part * kLanes);
      load(bias, biases + part * kLanes);
      sum_to_level(sums[part]);
      const Floats values = __builtin_convertvector(sums[part], Floats) * gain + bias;
      std::memcpy(group + part * kLanes, &values, sizeof(values));
    }
    if (group == spill) std::copy_n(spill, length - x, out + x);
  }
}

/// The latest source rows, filtered across. Keeping no more than one result needs keeps them in
/// the processor's cache.
class FilteredRows {
 public:
  FilteredRows(const Pixels& source, const Taps& across, const Taps& down)
      : source_(source),
        across_(across),
        next_(down.begin),
        end_(down.end),
        slots_(down.count + kBand),
        stride_(3 * kLanes * (across.results() / kLanes + 1)),
        columns_(2 * kLanes * (across.end - across.begin)),
        ring_(slots_ * stride_) {}

  /// Stays valid until a row `down.count` further on is asked for.
  const std::int32_t* row(int y) {
    while (next_ <= y) filter_band();
    return slot(y);
  }

 private:
  std::int32_t* slot(int y) { return &ring_[y % slots_ * stride_]; }

  void filter_band() {
    std::array<const std::uint8_t*, kBand> from{};
    std::array<std::int32_t*, kBand> to{};
    for (int i = 0; i < kBand; ++i, ++next_) {
      from[i] = source_.at(across_.begin, std::min(next_, end_ - 1));
      to[i] = slot(next_);
    }
    spread_band(from, across_.end - across_.begin, columns_.data());
    filter_across(columns_.data(), across_, to);
  }

  const Pixels& source_;
  const Taps& across_;
  int next_;
  int end_;
  int slots_;
  std::ptrdiff_t stride_;
  std::vector<std::int32_t> columns_;
  std::vector<std::int32_t> ring_;
};

}  // namespace

void resample(const Pixels& source, const Taps& across, const Taps& down, const Levels& levels,
              float* out) {
  std::array<float, 3 * kLanes> gains{};
  std::array<float, 3 * kLanes> biases{};
  for (std::size_t i = 0; i < gains.size(); ++i) {
    gains[i] = levels.gain[i % 3];
    biases[i] = levels.bias[i % 3];
  }
  FilteredRows filtered(source, across, down);
  std::vector<const std::int32_t*> rows(down.count);
  const std::ptrdiff_t length = 3 * across.results();
  for (std::ptrdiff_t y = 0; y < down.results(); ++y) {
    for (int k = 0; k < down.count; ++k) rows[k] = filtered.row(down.first[y] + k);
    filter_down(rows, &down.weights[y * down.count], gains.data(), biases.data(), length,
                out + y * length);
  }
}

}  // namespace lockstep::vision
