#pragma once
#include <array>
#include <cstdint>
#include <span>

#include "engine/kernels/axis.h"

/// float32 loops that are written in vectors, and compiled for AVX2 and for AVX-512. Each call does
/// one thread's part.
namespace lockstep::kernels::wide {

using Index = std::int64_t;
using Offsets = std::span<const Index>;

inline constexpr Index kPanel = 16;

[[nodiscard]] constexpr Index in_whole_panels(Index columns) {
  return (columns + kPanel - 1) / kPanel * kPanel;
}

/// A matrix in panels of kPanel columns. With the default `panel`, it is simply stored by rows.
template <typename Float>
struct Panels {
  Float* data = nullptr;
  Index row = 0;
  Index panel = kPanel;

  [[gnu::always_inline, nodiscard]] Float* at(Index row_number, Index column) const {
    return data + row_number * row + column / kPanel * panel + column % kPanel;
  }
  /// Requires that `column` begins a panel.
  [[gnu::always_inline, nodiscard]] Panels from(Index row_number, Index column) const {
    return {at(row_number, column), row, panel};
  }
  [[gnu::always_inline, nodiscard]] Panels<const float> read_only() const {
    return {data, row, panel};
  }
};

inline constexpr int kBlockRows = 6;  ///< Of a product, which are computed together.

/// out = left × right. The left matrix has element (i, k) at `rows[i] + terms[k]`, so it may be
/// transposed, in panels, or the windows of an image. An element's sum depends on its terms alone.
struct Product {
  const float* left;
  Offsets rows;
  Offsets terms;
  Panels<const float> right;  ///< Its last panel is read whole.
  Index columns;
  Panels<float> out;
  bool adds = false;                ///< To what `out` holds.
  const float* bias = nullptr;      ///< A row that is added to each, unless `adds`.
  const Index* out_rows = nullptr;  ///< Where the rows of `out` begin, if not `out.row` apart.
};

/// Each of `count` outputs is a vector over channels: the sum, over its terms, of `left` times
/// `right` at that term's offsets. The terms of output i end at `ends[i]`.
struct ChannelProducts {
  struct Term {
    std::int32_t left, right;
  };
  std::span<const std::int32_t> ends;
  const Term* terms;
  const float* left;
  const float* right;
  Index channels;  ///< In whole panels, and the distance between outputs.
  float* out;
  bool adds = false;
  const float* bias = nullptr;
};

/// Winograd's F(4×4, 3×3) turns a tile of outputs into one element of each of 36 matrices.
inline constexpr int kTile = 4;
inline constexpr int kSpreadTile = 6;
inline constexpr int kPlanes = kSpreadTile * kSpreadTile;

/// One row in each of those matrices.
struct Planes {
  float* data;
  Index plane;
  Index panel;
};

/// The first channel of each pixel in a square of side 3, 4 or 6, row by row.
template <typename Float>
using Square = std::array<Float*, kPlanes>;

/// `channels` is in whole panels.
using Spread = void (*)(const Square<const float>& from, Index channels, const Planes& to);
/// Each pixel gets its value plus `addend`, or plus what it held if that is null.
using Gather = void (*)(const Planes& from, Index channels, const float* addend,
                        const Square<float>& to);

/// `count` runs of `length` values, which begin `stride` apart.
struct Runs {
  Index count;
  Index length;
  Index stride;
};

/// out = (x - centre) * scale + shift, plus other * other_scale if there is an `other`.
struct Rescaling {
  float centre, scale, shift, other_scale;
};

struct Moments {
  double mean;
  double squares;  ///< Of distances from the mean, summed.
};
struct GradientSums {
  double sum;
  double product;  ///< With x - centre.
};

/// One row of a layer norm.
struct NormalizedRow {
  const float* x;
  const float* weight;
  Index length;
  float mean;
  float inverse;  ///< Of the standard deviation.
};

struct Loops {
  void (*multiply)(const Product& product);
  /// Copies rows into `to`, and fills its last panel with zeros.
  void (*pack)(const float* from, Offsets rows, Index columns, const Panels<float>& to);
  /// Copies a tensor's runs into the columns of `to`, and fills its last panel with zeros.
  void (*transpose_in)(const float* from, Runs runs, const Panels<float>& to);
  /// Copies runs that are in the cache into the columns of a tensor.
  void (*transpose_out)(const float* from, Runs runs, const Panels<float>& to);
  /// Copies the runs, as the terms of a left matrix, into blocks of kBlockRows rows.
  void (*pack_left)(const float* from, Runs runs, float* to);
  void (*multiply_channels)(const ChannelProducts& products);

  Spread spread_input;   ///< 6×6
  Spread spread_weight;  ///< 3×3
  Gather gather_output;  ///< 4×4
  // The adjoints of the last two.
  Gather gather_weight_gradient;
  Spread spread_output_gradient;

  /// Of one channels-last image in whole panels. `where` counts its pixels. The first of equals
  /// wins, and the last NaN.
  void (*max_pool)(const Axis& y, const Axis& x, Index channels, const float* image, float* out,
                   float* where);
  void (*widen)(const float* whole_numbers, Index count, Index* out);

  float (*dot)(const float* one, const float* other, Index length);
  Moments (*moments)(const float* x, Runs runs);
  /// With no `x`, the sum alone.
  GradientSums (*gradient_sums)(const float* gradient, const float* x, Runs runs, float centre);
  void (*rescale)(const float* x, const float* other, Runs runs, Rescaling how, float* out);
  /// Adds up the runs, element by element.
  void (*add_runs)(const float* x, Runs runs, float* sums);
  void (*normalize_row)(const NormalizedRow& row, const float* bias, float* out);
  /// Adds to `of_weight` and `of_bias`.
  void (*normalize_row_backward)(const NormalizedRow& row, const float* gradient, float* of_x,
                                 float* of_weight, float* of_bias);

  /// In place, of `scale` * scores + `mask`, which may be null. Returns the log of the sum of
  /// exponentials. A row that is all masked gets zeros, and 0.
  float (*softmax)(float* scores, const float* mask, Index length, float scale);
  /// Turns scores into that softmax again, and its gradient into that of the scores. `expected` is
  /// the sum of the softmax times its gradient.
  void (*softmax_backward)(float* scores, const float* mask, Index length, float scale,
                           float log_sum, float expected, float* gradient);
  /// With a `gradient`, gives that times the slope.
  void (*gelu)(const float* x, const float* gradient, Index length, float* out);
};

extern const Loops kAvx2;
extern const Loops kAvx512;

}  // namespace lockstep::kernels::wide
