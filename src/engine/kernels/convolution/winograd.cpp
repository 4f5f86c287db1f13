// 3×3 convolutions by Winograd's F(4×4, 3×3): 36 multiplications for a tile of 4×4 outputs, where
// the direct sum has 144.
//
// The input's gradient is a convolution too, of the output's gradient with the weights turned
// round. The weights' gradient is taken from that one, so both share its transformed tiles.
#include <algorithm>
#include <vector>

#include "engine/kernels/convolution/weights.h"
#include "engine/kernels/operators.h"
#include "engine/kernels/staged_images.h"

namespace lockstep::kernels {
namespace {

using wide::kPanel;
using wide::kPlanes;
using wide::kTile;

constexpr Index kTaps = 9;
constexpr Index kLeastWinogradChannels = 16;
constexpr Index kMostSums = Index{1} << 21U;
constexpr Index kTilesATurn = 48;  // More would push a turn's planes out of the second cache.

Index tiles_along(Index pixels) { return (pixels + kTile - 1) / kTile; }

bool suits_winograd(const Convolution& shape, bool /*needs_input_gradient*/) {
  constexpr Index kTilesOfWeights = 24;  // Transforming the weights takes as long as so many tiles.
  const Windows& windows = shape.windows;
  const auto fits = [](const Axis& axis) {
    return axis.window == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  const Index threads = count_shares(shape.images);
  const Index images = shape.images / threads;
  const Index tiles = images * tiles_along(windows.y.output) * tiles_along(windows.x.output);
  const Index products = images * (3 * windows.y.output - 2) * (3 * windows.x.output - 2);
  // Each thread sums the weights' gradient for itself, in planes of four times their size.
  const bool repays_sums =
      threads == 1 || (4 * tiles >= std::max(windows.channels, shape.filters) &&
                       threads * windows.channels * shape.filters <= kMostSums);
  return suits_wide_loops(shape) && !shape.is_depthwise && !shape.has_hand_made_weights &&
         repays_sums && fits(windows.y) && fits(windows.x) &&
         std::min(windows.channels, shape.filters) >= kLeastWinogradChannels &&
         3 * kPlanes * (tiles + kTilesOfWeights) <= 2 * products;
}

/// A matrix for each plane, in whole panels. The odd strides keep them apart in the cache.
class Matrices {
 public:
  Matrices(Index rows, Index columns)
      : row_offsets(evenly(rows, kPanel)),
        panel_((rows | 1) * kPanel),
        plane_(((rows | 1) * (wide::in_whole_panels(columns) / kPanel) | 1) * kPanel),
        memory_(kPlanes * plane_) {
    for (Index column = 0; column < columns; ++column) {
      column_offsets.push_back(plane(0).at(0, column) - memory_.data());
    }
  }

  [[nodiscard]] wide::Panels<float> plane(Index number) const {
    return {memory_.data() + number * plane_, kPanel, panel_};
  }
  [[nodiscard]] wide::Planes at(Index row, Index column = 0) const {
    return {plane(0).at(row, column), plane_, panel_};
  }

  std::vector<Index> row_offsets;
  std::vector<Index> column_offsets;

 private:
  Index panel_;
  Index plane_;
  Scratch memory_;
};

struct Extent {
  Index y, x;
};

/// Finds the pixels of tiles in some staged images.
class Tiles {
 public:
  Tiles(const at::Tensor& images, Extent padding)
      : stride(wide::in_whole_panels(images.size(1))),
        size_{images.size(2), images.size(3)},
        padding_(padding),
        spare_(2 * stride) {}

  /// Pixels outside the image are read as zeros, and written where nobody looks.
  template <int kSide, typename Float>
  wide::Square<Float> square(Float* images, Extent counts, Index tile) {
    Float* const outside = &spare_[std::is_const_v<Float> ? 0 : stride];
    const auto [line, column] = std::div(tile, counts.x);
    const auto [image, row] = std::div(line, counts.y);
    wide::Square<Float> pixels;
    for (int i = 0; i < kSide; ++i) {
      const Index y = kTile * row + i - padding_.y;
      const Index width = y >= 0 && y < size_.y ? size_.x : 0;
      const Index first = (image * size_.y + y) * size_.x;
      for (int j = 0; j < kSide; ++j) {
        const Index x = kTile * column + j - padding_.x;
        pixels[i * kSide + j] = x >= 0 && x < width ? images + (first + x) * stride : outside;
      }
    }
    return pixels;
  }

  Index stride;

 private:
  Extent size_;
  Extent padding_;
  std::vector<float> spare_;
};

/// The weights as right matrices: for the forward pass, or turned round for the backward pass.
Matrices spread_weights(const at::Tensor& weight, bool is_backward) {
  constexpr Index kSide = 64;  // Of a block that is packed first.
  const Index rows = weight.size(is_backward ? 0 : 1);
  const Index columns = weight.size(is_backward ? 1 : 0);
  Matrices planes(rows, columns);
  for_each_index((columns + kSide - 1) / kSide, [&](Index block) {
    PackedTaps taps(weight, kSide, kSide);
    const Span across{block * kSide, std::min(kSide, columns - block * kSide)};
    for (Index row = 0; row < rows; row += kSide) {
      const Span down{row, std::min(kSide, rows - row)};
      is_backward ? taps.pack_by_filter(down, across) : taps.pack_by_channel(down, across);
      for (Index column = 0; column < across.count; column += kPanel) {
        wide::Square<const float> square{};
        for (Index tap = 0; tap < kTaps; ++tap) {
          square[is_backward ? kTaps - 1 - tap : tap] = taps.of(tap).at(0, column);
        }
        for (Index i = 0; i < down.count; ++i) {
          wide_loops()->spread_weight(square, kPanel, planes.at(row + i, across.first + column));
          for (Index tap = 0; tap < kTaps; ++tap) square[tap] += taps.of(0).row;
        }
      }
    }
  });
  return planes;
}

/// A convolution of `source`, and the gradient of its weights.
struct Pass {
  const at::Tensor& source;
  Extent padding;
  const Matrices* weights;  ///< Null if there is no `result` to compute.
  const float* bias;
  const at::Tensor& result;
  const at::Tensor& upstream;  ///< Like the result. Undefined unless the gradient is wanted.
};

/// One thread's part of a pass.
class PassShare {
 public:
  PassShare(const Pass& pass, const Matrices* of_weights)
      : pass_(pass),
        like_result_(pass.weights != nullptr ? pass.result : pass.upstream),
        of_weights_(of_weights),
        counts_{tiles_along(like_result_.size(2)), tiles_along(like_result_.size(3))},
        windows_(pass.source, pass.padding),
        tiles_(like_result_, {0, 0}),
        sources_(kTilesATurn, pass.source.size(1)),
        results_(kTilesATurn, like_result_.size(1)),
        addend_(tiles_.stride) {
    if (pass.bias != nullptr) std::copy_n(pass.bias, like_result_.size(1), addend_.data());
  }

  void run(const Share& share) {
    const Index tiles_an_image = counts_.y * counts_.x;
    const Index images = std::max<Index>(kTilesATurn / tiles_an_image, 1);
    StagedImages sources(pass_.source, images);
    std::optional<StagedImages> results;
    std::optional<StagedImages> upstream;
    if (pass_.weights != nullptr) results.emplace(pass_.result, images);
    if (of_weights_ != nullptr) upstream.emplace(pass_.upstream, images);
    for (Index first = share.begin; first < share.end; first += images) {
      const Index count = std::min(images, share.end - first);
      const float* const source = sources.read(first, count);
      const float* const gradient = upstream ? upstream->read(first, count) : nullptr;
      const Index all = count * tiles_an_image;
      const Index turns = (all + kTilesATurn - 1) / kTilesATurn;
      for (Index i = 0; i < turns; ++i) {
        const Span tiles{all * i / turns, all * (i + 1) / turns - all * i / turns};
        turn(tiles, source, gradient, results ? results->place(first) : nullptr);
      }
      if (results) results->write(first, count);
    }
  }

 private:
  void turn(Span tiles, const float* source, const float* gradient, float* result) {
    const wide::Loops& loops = *wide_loops();
    for (Index i = 0; i < tiles.count; ++i) {
      loops.spread_input(windows_.square<wide::kSpreadTile>(source, counts_, tiles.first + i),
                         windows_.stride, sources_.at(i));
      if (gradient == nullptr) continue;
      loops.spread_output_gradient(tiles_.square<kTile>(gradient, counts_, tiles.first + i),
                                   tiles_.stride, results_.at(i));
    }
    const wide::Offsets rows = std::span(sources_.row_offsets).first(tiles.count);
    for (Index p = 0; p < kPlanes; ++p) {
      if (gradient != nullptr) {
        loops.multiply({.left = sources_.plane(p).data,
                        .rows = sources_.column_offsets,
                        .terms = rows,
                        .right = results_.plane(p).read_only(),
                        .columns = tiles_.stride,
                        .out = of_weights_->plane(p),
                        .adds = is_begun_});
      }
      if (result == nullptr) continue;
      loops.multiply({.left = sources_.plane(p).data,
                      .rows = rows,
                      .terms = sources_.column_offsets,
                      .right = pass_.weights->plane(p).read_only(),
                      .columns = tiles_.stride,
                      .out = results_.plane(p)});
    }
    is_begun_ = true;
    for (Index i = 0; result != nullptr && i < tiles.count; ++i) {
      loops.gather_output(results_.at(i), tiles_.stride, addend_.data(),
                          tiles_.square<kTile>(result, counts_, tiles.first + i));
    }
  }

  const Pass& pass_;
  const at::Tensor& like_result_;
  const Matrices* of_weights_;
  Extent counts_;  // Tiles of an image.
  Tiles windows_;
  Tiles tiles_;
  Matrices sources_;
  Matrices results_;  // Before that, the upstream gradient's tiles.
  std::vector<float> addend_;
  bool is_begun_ = false;
};

at::Tensor winograd_forward(const Convolution& shape, const Operands& operands,
                            const at::Tensor& bias) {
  const Matrices weights = spread_weights(operands.weight, false);
  const at::Tensor output = shape.empty(shape.output_shape());
  const at::Tensor none;
  const Pass pass{.source = operands.input,
                  .padding = {shape.windows.y.padding, shape.windows.x.padding},
                  .weights = &weights,
                  .bias = floats_or_null(bias),
                  .result = output,
                  .upstream = none};
  for_each_share(shape.images, [&](const Share& share) { PassShare(pass, nullptr).run(share); });
  return output;
}

at::Tensor gather_weights(const Convolution& shape, const std::vector<Matrices>& shares) {
  const Index channels = shape.windows.channels;
  const Index stride = wide::in_whole_panels(channels);
  const at::Tensor of_weight = shape.empty(shape.weight_shape());
  const bool is_channels_last = of_weight.is_contiguous(at::MemoryFormat::ChannelsLast);
  auto* const data = of_weight.data_ptr<float>();
  const std::vector<float> zeros(stride);
  for_each_run(shape.filters, kTaps * channels, [&](const Share& run) {
    const Scratch sums(kTaps * stride);
    wide::Square<float> taps{};
    for (Index tap = 0; tap < kTaps; ++tap) taps[kTaps - 1 - tap] = sums.data() + tap * stride;
    for (Index filter = run.begin; filter < run.end; ++filter) {
      for (const Matrices& share : shares) {
        wide_loops()->gather_weight_gradient(
            share.at(filter), stride, &share == shares.data() ? zeros.data() : nullptr, taps);
      }
      float* const own = data + filter * kTaps * channels;
      for (Index tap = 0; is_channels_last && tap < kTaps; ++tap) {
        std::copy_n(sums.data() + tap * stride, channels, own + tap * channels);
      }
      if (!is_channels_last)
        wide_loops()->transpose_out(sums.data(), {kTaps, channels, stride}, {own, kTaps});
    }
  });
  return of_weight;
}

Operands winograd_backward(const Convolution& shape, const Operands& operands,
                           const at::Tensor& gradient, Wanted wanted) {
  Operands of;
  std::optional<Matrices> weights;
  std::vector<Matrices> sums;
  if (wanted.input) {
    weights = spread_weights(operands.weight, true);
    of.input = shape.empty(shape.input_shape());
  }
  for (Index i = 0; wanted.weight && i < count_shares(shape.images); ++i) {
    sums.emplace_back(shape.filters, shape.windows.channels);
  }
  const Pass pass{.source = gradient,
                  .padding = {2 - shape.windows.y.padding, 2 - shape.windows.x.padding},
                  .weights = weights ? &*weights : nullptr,
                  .bias = nullptr,
                  .result = of.input,
                  .upstream = operands.input};
  for_each_share(shape.images, [&](const Share& share) {
    PassShare(pass, wanted.weight ? &sums[share.number] : nullptr).run(share);
  });
  if (wanted.weight) of.weight = gather_weights(shape, sums);
  return of;
}

}  // namespace

constinit const ConvolutionMethod kByWinograd{suits_winograd, winograd_forward, winograd_backward};

}  // namespace lockstep::kernels
