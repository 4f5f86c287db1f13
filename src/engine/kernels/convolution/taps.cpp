// Convolutions of any window, stride and dilation, as one matrix product for each tap of the
// window. A product takes only the pixels whose tap lies inside the image, so padding costs
// nothing: on 2×2 images, a 3×3 window needs 4 multiplications for 9.
#include <algorithm>
#include <vector>

#include "engine/kernels/convolution/weights.h"
#include "engine/kernels/operators.h"
#include "engine/kernels/staged_images.h"

namespace lockstep::kernels {
namespace {

constexpr Index kLeastTapChannels = 8;
constexpr Index kMostTaps = 49;
constexpr Index kMostPairs = Index{1} << 20U;  // Of an image, at 16 bytes each.
constexpr Index kPixelsABand = 256;
constexpr Index kValuesATurn = 96 << 10;  // So that a turn's images stay in the second cache.

bool suits_taps(const Convolution& shape, bool /*needs_input_gradient*/) {
  // Each thread pairs the pixels, packs the weights and sums their gradient for itself. Its share
  // of the arithmetic must repay all three.
  const Index threads = count_shares(shape.images);
  const Index images = shape.images / threads;
  const Index matrix = shape.windows.channels * shape.filters;
  return suits_wide_loops(shape) && !shape.is_depthwise && shape.taps() <= kMostTaps &&
         std::min(shape.windows.channels, shape.filters) >= kLeastTapChannels &&
         shape.pixels_out() * shape.taps() <= kMostPairs && images * matrix >= 2048 &&
         (shape.taps() == 1 || matrix >= 1024) &&
         (threads == 1 || images * shape.pixels_out() >= 16 * threads);
}

/// Where the pixels that one tap joins lie, in the staged input and output.
struct Pairs {
  Index tap;
  std::vector<Index> in, out;
};

/// A share of the images, a few at a time. The weights meet them in blocks that fit the cache.
class Turns {
 public:
  Turns(const Convolution& shape, const Share& share)
      : rows(shape.taps() == 1   ? 256
             : shape.taps() <= 9 ? 128
                                 : 32),
        columns(shape.taps() == 1 ? 256 : 64),
        steps(evenly(rows, 1)),
        shape_(shape),
        share_(share) {
    const Index values =
        shape.pixels_in() * shape.windows.channels + shape.pixels_out() * shape.filters;
    const Index least = (kPixelsABand + shape.pixels_out() - 1) / shape.pixels_out();
    images = std::min(std::max(kValuesATurn / values, least), share.end - share.begin);
  }

  /// Calls `turn` with the first image and their number, for which `pairs` then holds.
  template <typename Turn>
  void for_each(const Turn& turn) {
    for (Index first = share_.begin; first < share_.end; first += images) {
      const Index count = std::min(images, share_.end - first);
      if (first == share_.begin || count < images) pair_pixels(count);
      turn(first, count);
    }
  }

  /// Calls `block` with a span of the terms and one of the columns.
  template <typename Block>
  void for_each_block(Index all_rows, Index all_columns, const Block& block) const {
    for (Index column = 0; column < all_columns; column += columns) {
      for (Index row = 0; row < all_rows; row += rows) {
        block(Span{row, std::min(rows, all_rows - row)},
              Span{column, std::min(columns, all_columns - column)});
      }
    }
  }

  Index rows, columns;  ///< Of a block of the weights, at most.
  Index images;         ///< Of a turn, at most.
  std::vector<Index> steps;
  std::vector<Pairs> pairs;  ///< For each band of output pixels, each tap that has any.

 private:
  void pair_pixels(Index count) {
    const Windows& windows = shape_.windows;
    const Index pixels = count * shape_.pixels_out();
    const Index bands = (pixels + kPixelsABand - 1) / kPixelsABand;
    const Index in_stride = wide::in_whole_panels(windows.channels);
    const Index out_stride = wide::in_whole_panels(shape_.filters);
    pairs.clear();
    for (Index band = 0; band < bands; ++band) {
      const Index begin = pixels * band / bands;
      const Index end = pixels * (band + 1) / bands;
      const std::size_t base = pairs.size();
      for (Index tap = 0; tap < shape_.taps(); ++tap) {
        pairs.push_back({tap, {}, {}});
        pairs.back().in.reserve(end - begin);
        pairs.back().out.reserve(end - begin);
      }
      for (Index pixel = begin; pixel < end; ++pixel) {
        const auto [line, x] = std::div(pixel, windows.x.output);
        const auto [image, y] = std::div(line, windows.y.output);
        Pairs* tap = &pairs[base];
        for (Index i = 0; i < windows.y.window; ++i) {
          for (Index j = 0; j < windows.x.window; ++j, ++tap) {
            const Index source = shape_.source(y, x, i, j);
            if (source < 0) continue;
            tap->in.push_back((image * shape_.pixels_in() + source) * in_stride);
            tap->out.push_back(pixel * out_stride);
          }
        }
      }
    }
    std::erase_if(pairs, [](const Pairs& one) { return one.in.empty(); });
  }

  const Convolution& shape_;
  Share share_;
};

bool reaches_each_output_once(const Convolution& shape) {
  return shape.taps() == 1 && shape.windows.y.padding == 0 && shape.windows.x.padding == 0;
}

at::Tensor taps_forward(const Convolution& shape, const Operands& operands,
                        const at::Tensor& bias) {
  const at::Tensor output = shape.empty(shape.output_shape());
  const float* const addend = floats_or_null(bias);
  const bool writes = reaches_each_output_once(shape);
  for_each_share(shape.images, [&](const Share& share) {
    Turns turns(shape, share);
    StagedImages inputs(operands.input, turns.images);
    const StagedImages outputs(output, turns.images);
    PackedTaps weights(operands.weight, turns.rows, turns.columns);
    turns.for_each([&](Index first, Index count) {
      const float* const in = inputs.read(first, count);
      float* const out = outputs.place(first);
      for (Index i = 0; !writes && i < count * shape.pixels_out(); ++i) {
        float* const pixel = out + i * outputs.stride();
        addend ? std::copy_n(addend, shape.filters, pixel)
               : std::fill_n(pixel, shape.filters, 0.0F);
      }
      turns.for_each_block(shape.windows.channels, shape.filters, [&](Span channels, Span filters) {
        weights.pack_by_channel(channels, filters);
        for (const Pairs& pairs : turns.pairs) {
          wide_loops()->multiply({.left = in + channels.first,
                                  .rows = pairs.in,
                                  .terms = std::span(turns.steps).first(channels.count),
                                  .right = weights.of(pairs.tap),
                                  .columns = filters.count,
                                  .out = {out + filters.first},
                                  .adds = !writes || channels.first > 0,
                                  .bias = addend ? addend + filters.first : nullptr,
                                  .out_rows = pairs.out.data()});
        }
      });
      outputs.write(first, count);
    });
  });
  return output;
}

void input_gradient_by_taps(const Convolution& shape, const Turns& turns, const float* gradient,
                            PackedTaps& weights, float* of_input, bool writes) {
  turns.for_each_block(shape.filters, shape.windows.channels, [&](Span filters, Span channels) {
    weights.pack_by_filter(filters, channels);
    for (const Pairs& pairs : turns.pairs) {
      wide_loops()->multiply({.left = gradient + filters.first,
                              .rows = pairs.out,
                              .terms = std::span(turns.steps).first(filters.count),
                              .right = weights.of(pairs.tap),
                              .columns = channels.count,
                              .out = {of_input + channels.first},
                              .adds = !writes || filters.first > 0,
                              .out_rows = pairs.in.data()});
    }
  });
}

/// One thread's sum of the weight's gradient, in channels-last order.
class TapSums {
 public:
  TapSums(const Convolution& shape, float* sums)
      : shape_(shape),
        sums_(sums),
        filters_(evenly(shape.filters, 1)),
        is_begun_(shape.taps()),
        inputs_(kPixelsABand, kColumns) {}

  void add(const Pairs& pairs, const float* input, const float* gradient) {
    const Index channels = shape_.windows.channels;
    for (Index first = 0; first < channels; first += kColumns) {
      const Index count = std::min(kColumns, channels - first);
      wide_loops()->pack(input + first, pairs.in, count, inputs_.panels());
      wide_loops()->multiply({.left = gradient,
                              .rows = filters_,
                              .terms = pairs.out,
                              .right = inputs_.panels().read_only(),
                              .columns = count,
                              .out = of(pairs.tap).from(0, first),
                              .adds = is_begun_[pairs.tap]});
    }
    is_begun_[pairs.tap] = true;
  }

  /// Gives zeros to the taps that only ever met padding.
  void finish() const {
    for (Index tap = 0; tap < shape_.taps(); ++tap) {
      for (Index filter = 0; !is_begun_[tap] && filter < shape_.filters; ++filter) {
        std::fill_n(of(tap).at(filter, 0), shape_.windows.channels, 0.0F);
      }
    }
  }

 private:
  static constexpr Index kColumns = 256;

  [[nodiscard]] wide::Panels<float> of(Index tap) const {
    return {sums_ + tap * shape_.windows.channels, shape_.taps() * shape_.windows.channels};
  }

  const Convolution& shape_;
  float* sums_;
  std::vector<Index> filters_;
  std::vector<bool> is_begun_;
  PackedMatrix inputs_;
};

Operands taps_backward(const Convolution& shape, const Operands& operands,
                       const at::Tensor& gradient, Wanted wanted) {
  Operands of;
  if (wanted.input) of.input = shape.empty(shape.input_shape());
  std::vector<at::Tensor> sums(wanted.weight ? count_shares(shape.images) : 0);
  for (at::Tensor& sum : sums) sum = shape.empty(shape.weight_shape());
  const bool writes = reaches_each_output_once(shape) && shape.pixels_in() == shape.pixels_out();
  for_each_share(shape.images, [&](const Share& share) {
    Turns turns(shape, share);
    StagedImages gradients(gradient, turns.images);
    std::optional<StagedImages> inputs;
    std::optional<StagedImages> of_inputs;
    std::optional<TapSums> sum;
    PackedTaps weights(operands.weight, turns.rows, turns.columns);
    if (wanted.input) of_inputs.emplace(of.input, turns.images);
    if (wanted.weight) {
      inputs.emplace(operands.input, turns.images);
      sum.emplace(shape, sums[share.number].data_ptr<float>());
    }
    turns.for_each([&](Index first, Index count) {
      const float* const upstream = gradients.read(first, count);
      if (of_inputs) {
        float* const out = of_inputs->place(first);
        if (!writes) std::fill_n(out, count * shape.pixels_in() * of_inputs->stride(), 0.0F);
        input_gradient_by_taps(shape, turns, upstream, weights, out, writes);
        of_inputs->write(first, count);
      }
      if (!inputs || !sum) return;
      const float* const in = inputs->read(first, count);
      for (const Pairs& pairs : turns.pairs) sum->add(pairs, in, upstream);
    });
    if (sum) sum->finish();
  });
  if (!wanted.weight) return of;
  of.weight = sums[0];
  for (std::size_t i = 1; i < sums.size(); ++i) of.weight.add_(sums[i]);
  put_taps_in_order(of.weight);
  return of;
}

}  // namespace

constinit const ConvolutionMethod kByTaps{suits_taps, taps_forward, taps_backward};

}  // namespace lockstep::kernels
