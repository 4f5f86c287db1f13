// 3×3 convolutions by Winograd's F(2×2, 3×3): 16 multiplications for a tile of 2×2 outputs, where
// the direct sum has 36. Larger tiles would save more, but lose a digit of precision.
#include <algorithm>
#include <vector>

#include "engine/kernels/convolution.h"
#include "engine/kernels/operators.h"
#include "engine/kernels/wide/loops.h"

namespace lockstep::kernels {
namespace {

using wide::Index;
using wide::kPanel;

constexpr Index kPlanes = 16;
constexpr Index kTaps = 9;
constexpr Index kTilesATurn = 48;  // So that a turn's planes stay in the second cache.
constexpr Index kLeastWinogradChannels = 32;
constexpr Index kLeastOutputSide = 4;

Index tiles_along(const Axis& axis) { return (axis.output + 1) / 2; }
Index tiles_an_image(const Windows& windows) {
  return tiles_along(windows.y) * tiles_along(windows.x);
}

bool suits_winograd(const Convolution& shape, bool /*needs_input_gradient*/) {
  const Windows& windows = shape.windows;
  const auto fits = [](const Axis& axis) {
    return axis.window == 3 && axis.stride == 1 && axis.output >= kLeastOutputSide;
  };
  const auto [fewer, more] = std::minmax(windows.channels, shape.filters);
  const Index tiles_a_thread = shape.images / count_shares(shape.images) * tiles_an_image(windows);
  return wide::loops() != nullptr && !windows.is_bfloat16 && fits(windows.y) && fits(windows.x) &&
         fewer >= kLeastWinogradChannels && fewer % kPanel == 0 && more % kPanel == 0 &&
         shares_evenly(shape.images) &&
         2 * tiles_a_thread >= more;  // Or transforming the weights costs more than is saved.
}

/// A matrix for each plane. The odd strides keep them out of each other's way in the cache.
class Matrices {
 public:
  Matrices(Index rows, Index columns)
      : panel_((rows | 1) * kPanel),
        plane_(((panel_ / kPanel * columns / kPanel) | 1) * kPanel),
        memory_(at::empty({kPlanes * plane_}, at::kFloat)),
        data_(memory_.data_ptr<float>()) {
    for (Index row = 0; row < rows; ++row) row_offsets.push_back(row * kPanel);
    for (Index column = 0; column < columns; ++column) {
      column_offsets.push_back(plane(0).at(0, column) - data_);
    }
  }

  [[nodiscard]] wide::Panels<float> plane(Index number) const {
    return {data_ + number * plane_, kPanel, panel_};
  }
  [[nodiscard]] wide::Planes at(Index row, Index column = 0) const {
    return {plane(0).at(row, column), plane_, panel_};
  }

  std::vector<Index> row_offsets;
  std::vector<Index> column_offsets;

 private:
  Index panel_;
  Index plane_;
  at::Tensor memory_;
  float* data_;
};

/// Finds the pixels of tiles, which are numbered through the whole batch.
class Tiling {
 public:
  explicit Tiling(const Convolution& shape)
      : shape_(shape), spare_(2 * std::max(shape.windows.channels, shape.filters)) {}

  template <typename Float>
  wide::Square<Float> inputs(Float* images, Index tile) {
    const Windows& windows = shape_.windows;
    return square<4>(images, tile, {windows.y.input, windows.x.input},
                     {windows.y.padding, windows.x.padding}, windows.channels);
  }
  template <typename Float>
  wide::Square<Float> outputs(Float* images, Index tile) {
    const Windows& windows = shape_.windows;
    return square<2>(images, tile, {windows.y.output, windows.x.output}, {0, 0}, shape_.filters);
  }
  [[nodiscard]] const float* zeros() const { return spare_.data(); }

 private:
  struct Pair {
    Index y, x;
  };

  // Pixels outside the image are read as zeros, and written where nobody looks.
  template <int kSide, typename Float>
  wide::Square<Float> square(Float* images, Index tile, Pair size, Pair padding, Index channels) {
    Float* const outside = &spare_[std::is_const_v<Float> ? 0 : spare_.size() / 2];
    const Index line = tile / tiles_along(shape_.windows.x);
    const Index image = line / tiles_along(shape_.windows.y);
    const Index top = 2 * (line % tiles_along(shape_.windows.y)) - padding.y;
    const Index left = 2 * (tile % tiles_along(shape_.windows.x)) - padding.x;
    wide::Square<Float> pixels;
    for (int i = 0; i < kSide; ++i) {
      for (int j = 0; j < kSide; ++j) {
        const Pair at{top + i, left + j};
        const bool inside = at.y >= 0 && at.y < size.y && at.x >= 0 && at.x < size.x;
        pixels[i * kSide + j] =
            inside ? images + ((image * size.y + at.y) * size.x + at.x) * channels : outside;
      }
    }
    return pixels;
  }

  Convolution shape_;
  std::vector<float> spare_;
};

template <typename Float>
wide::Square<Float> taps_from(Float* first, Index stride) {
  wide::Square<Float> taps{};
  for (Index tap = 0; tap < kTaps; ++tap) taps[tap] = first + tap * stride;
  return taps;
}

Matrices weights_by_filter(const Convolution& shape, const float* weight) {
  const Index channels = shape.windows.channels;
  Matrices planes(shape.filters, channels);
  for_each_index(shape.filters, [&](Index filter) {
    wide::loops()->spread_weight(taps_from(weight + filter * kTaps * channels, channels), channels,
                                 planes.at(filter));
  });
  return planes;
}

Matrices weights_by_channel(const Convolution& shape, const float* weight) {
  const Index channels = shape.windows.channels;
  Matrices planes(channels, shape.filters);
  for_each_index(shape.filters / kPanel, [&](Index panel) {
    const Index size = kTaps * channels;
    std::vector<float> turned(size * kPanel);
    wide::loops()->transpose(weight + panel * kPanel * size, size, size, kPanel,
                             {turned.data(), kPanel});
    for (Index c = 0; c < channels; ++c) {
      wide::loops()->spread_weight(taps_from<const float>(&turned[c * kPanel], channels * kPanel),
                                   kPanel, planes.at(c, panel * kPanel));
    }
  });
  return planes;
}

/// In one plane, the first `tiles` rows of `left` times `right`.
void multiply_tiles(const Matrices& left, Index tiles, const Matrices& right, const Matrices& out,
                    Index plane) {
  wide::loops()->multiply({.left = left.plane(plane).data,
                           .rows = std::span(left.row_offsets).first(tiles),
                           .terms = left.column_offsets,
                           .right = right.plane(plane).read_only(),
                           .columns = std::ssize(out.column_offsets),
                           .out = out.plane(plane)});
}

/// Calls `turn` with the first tile and the number of tiles of each turn in a share of the images.
template <typename Turn>
void for_each_turn(const Convolution& shape, const Share& share, const Turn& turn) {
  const Index end = share.end * tiles_an_image(shape.windows);
  for (Index tile = share.begin * tiles_an_image(shape.windows); tile < end; tile += kTilesATurn) {
    turn(tile, std::min(kTilesATurn, end - tile));
  }
}

at::Tensor winograd_forward(const Convolution& shape, const Operands& operands,
                            const at::Tensor& bias) {
  const wide::Loops& loops = *wide::loops();
  const Index channels = shape.windows.channels;
  const Matrices weights = weights_by_channel(shape, operands.weight.const_data_ptr<float>());
  at::Tensor output = empty_images(shape.output_shape(), at::kFloat);
  const auto* const from = operands.input.const_data_ptr<float>();
  auto* const to = output.data_ptr<float>();
  for_each_share(shape.images, [&](const Share& share) {
    Tiling tiling(shape);
    const float* const addend = bias.defined() ? bias.const_data_ptr<float>() : tiling.zeros();
    const Matrices inputs(kTilesATurn, channels);
    const Matrices outputs(kTilesATurn, shape.filters);
    for_each_turn(shape, share, [&](Index first, Index tiles) {
      for (Index i = 0; i < tiles; ++i) {
        loops.spread_input(tiling.inputs(from, first + i), channels, inputs.at(i));
      }
      for (Index p = 0; p < kPlanes; ++p) multiply_tiles(inputs, tiles, weights, outputs, p);
      for (Index i = 0; i < tiles; ++i) {
        loops.gather_output(outputs.at(i), shape.filters, addend, tiling.outputs(to, first + i));
      }
    });
  });
  return output;
}

/// The forward pass's steps in reverse, over one share of the images.
struct Backward {
  const Convolution& shape;
  const float* gradient;
  const float* input;       ///< Null unless the weight's gradient is wanted.
  const Matrices* weights;  ///< Null unless the input's is.
  float* of_input;

  void run(const Share& share, const Matrices* of_weight) const {
    const wide::Loops& loops = *wide::loops();
    const Index channels = shape.windows.channels;
    Tiling tiling(shape);
    const Matrices inputs(kTilesATurn, channels);  // And then their gradients.
    const Matrices outputs(kTilesATurn, shape.filters);
    if (weights != nullptr) {
      const Index size = shape.pixels_in() * channels;
      std::fill(of_input + share.begin * size, of_input + share.end * size, 0.0F);
    }
    bool is_first = true;
    for_each_turn(shape, share, [&](Index first, Index tiles) {
      for (Index i = 0; i < tiles; ++i) {
        loops.spread_output_gradient(tiling.outputs(gradient, first + i), shape.filters,
                                     outputs.at(i));
        if (input != nullptr)
          loops.spread_input(tiling.inputs(input, first + i), channels, inputs.at(i));
      }
      for (Index p = 0; p < kPlanes; ++p) {
        if (input != nullptr) {
          const wide::Panels<float> sum = of_weight->plane(p);
          loops.multiply({.left = outputs.plane(p).data,
                          .rows = outputs.column_offsets,
                          .terms = std::span(outputs.row_offsets).first(tiles),
                          .right = inputs.plane(p).read_only(),
                          .columns = channels,
                          .out = sum,
                          .addend = is_first ? wide::Panels<const float>{} : sum.read_only()});
        }
        if (weights != nullptr) multiply_tiles(outputs, tiles, *weights, inputs, p);
      }
      is_first = false;
      for (Index i = 0; weights != nullptr && i < tiles; ++i) {
        loops.gather_input_gradient(inputs.at(i), channels, nullptr,
                                    tiling.inputs(of_input, first + i));
      }
    });
  }
};

void sum_shares(const Convolution& shape, const std::vector<Matrices>& shares, float* of_weight) {
  const Index channels = shape.windows.channels;
  const std::vector<float> zeros(channels);
  for_each_index(shape.filters, [&](Index filter) {
    const auto taps = taps_from(of_weight + filter * kTaps * channels, channels);
    for (const Matrices& share : shares) {
      wide::loops()->gather_weight_gradient(share.at(filter), channels,
                                            &share == shares.data() ? zeros.data() : nullptr, taps);
    }
  });
}

Operands winograd_backward(const Convolution& shape, const Operands& operands,
                           const at::Tensor& gradient, Wanted wanted) {
  Operands of;
  std::optional<Matrices> weights;
  std::vector<Matrices> sums;
  if (wanted.input) {
    weights = weights_by_filter(shape, operands.weight.const_data_ptr<float>());
    of.input = empty_images(operands.input.sizes(), at::kFloat);
  }
  for (Index i = 0; wanted.weight && i < count_shares(shape.images); ++i) {
    sums.emplace_back(shape.filters, shape.windows.channels);
  }
  const Backward pass{.shape = shape,
                      .gradient = gradient.const_data_ptr<float>(),
                      .input = wanted.weight ? operands.input.const_data_ptr<float>() : nullptr,
                      .weights = weights ? &*weights : nullptr,
                      .of_input = wanted.input ? of.input.data_ptr<float>() : nullptr};
  for_each_share(shape.images, [&](const Share& share) {
    pass.run(share, wanted.weight ? &sums[share.number] : nullptr);
  });
  if (wanted.weight) {
    of.weight = empty_images(operands.weight.sizes(), at::kFloat);
    sum_shares(shape, sums, of.weight.data_ptr<float>());
  }
  return of;
}

}  // namespace

constinit const ConvolutionMethod kByWinograd{suits_winograd, winograd_forward, winograd_backward};

}  // namespace lockstep::kernels
