// Convolutions with one filter for each channel. Each result is a sum of products, over vectors of
// channels, and a table that all images share says which.
#include <numeric>
#include <vector>

#include "engine/kernels/convolution/method.h"
#include "engine/kernels/operators.h"
#include "engine/kernels/staged_images.h"

namespace lockstep::kernels {
namespace {

constexpr Index kLeastDepthwiseChannels = 8;
constexpr Index kLeastPlanesAThread = 128;
constexpr Index kMostTerms = Index{1} << 21U;

bool suits_depthwise(const Convolution& shape, bool /*needs_input_gradient*/) {
  const Index pixels = std::max(shape.pixels_in(), shape.pixels_out());
  // One thread makes the tables, which each thread's share of the arithmetic must repay.
  const Index planes = shape.images / count_shares(shape.images) * shape.filters;
  return suits_wide_loops(shape) && shape.is_depthwise && planes >= kLeastPlanesAThread &&
         shape.filters >= kLeastDepthwiseChannels && pixels * shape.taps() <= kMostTerms &&
         std::max(pixels, shape.taps()) * wide::in_whole_panels(shape.filters) <=
             std::numeric_limits<std::int32_t>::max();
}

/// An input pixel, an output pixel and the tap that joins them.
struct Link {
  Index in, out, tap;
};

/// For each of `count` values of one member of the links, the products of the other two.
class SumTable {
 public:
  using Member = Index Link::*;

  SumTable(const Convolution& shape, Index count, Member result, Member left, Member right)
      : channels_(wide::in_whole_panels(shape.filters)), ends_(count) {
    for_each_link(shape, [&](const Link& link) { ++ends_[link.*result]; });
    terms_.resize(std::reduce(ends_.begin(), ends_.end()));
    std::exclusive_scan(ends_.begin(), ends_.end(), ends_.begin(), 0);
    for_each_link(shape, [&](const Link& link) {
      terms_[ends_[link.*result]++] = {static_cast<std::int32_t>(link.*left * channels_),
                                       static_cast<std::int32_t>(link.*right * channels_)};
    });
  }

  void sum(const float* left, const float* right, float* out, bool adds = false,
           const float* bias = nullptr) const {
    wide_loops()->multiply_channels(
        {ends_, terms_.data(), left, right, channels_, out, adds, bias});
  }

 private:
  template <typename Visit>
  static void for_each_link(const Convolution& shape, const Visit& visit) {
    const Windows& windows = shape.windows;
    for (Index out = 0; out < shape.pixels_out(); ++out) {
      const auto [y, x] = std::div(out, windows.x.output);
      for (Index i = 0; i < windows.y.window; ++i) {
        for (Index j = 0; j < windows.x.window; ++j) {
          const Index in = shape.source(y, x, i, j);
          if (in >= 0) visit(Link{in, out, i * windows.x.window + j});
        }
      }
    }
  }

  Index channels_;
  std::vector<std::int32_t> ends_;
  std::vector<wide::ChannelProducts::Term> terms_;
};

/// `length` values for each channel become that many rows of channels.
Scratch rows_of_channels(const at::Tensor& by_channel, Index length) {
  const Index channels = by_channel.size(0);
  Scratch rows(length * wide::in_whole_panels(channels));
  wide_loops()->transpose_in(by_channel.const_data_ptr<float>(), {channels, length, length},
                             {rows.data(), wide::in_whole_panels(channels)});
  return rows;
}

at::Tensor depthwise_forward(const Convolution& shape, const Operands& operands,
                             const at::Tensor& bias) {
  const at::Tensor output = shape.empty(shape.output_shape());
  const SumTable table(shape, shape.pixels_out(), &Link::out, &Link::in, &Link::tap);
  const Scratch weights = rows_of_channels(operands.weight, shape.taps());
  const Scratch addend = bias.defined() ? rows_of_channels(bias, 1) : Scratch(0);
  for_each_share(shape.images, [&](const Share& share) {
    StagedImages inputs(operands.input, 1);
    const StagedImages outputs(output, 1);
    for (Index image = share.begin; image < share.end; ++image) {
      table.sum(inputs.read(image, 1), weights.data(), outputs.place(image), false,
                bias.defined() ? addend.data() : nullptr);
      outputs.write(image, 1);
    }
  });
  return output;
}

Operands depthwise_backward(const Convolution& shape, const Operands& operands,
                            const at::Tensor& gradient, Wanted wanted) {
  const Index stride = wide::in_whole_panels(shape.filters);
  const Index size = shape.taps() * stride;
  const Index shares = count_shares(shape.images);
  const SumTable to_input(shape, shape.pixels_in(), &Link::in, &Link::out, &Link::tap);
  const SumTable to_weight(shape, shape.taps(), &Link::tap, &Link::in, &Link::out);
  const Scratch weights = rows_of_channels(operands.weight, shape.taps());
  const Scratch sums(shares * size);
  Operands of;
  if (wanted.input) of.input = shape.empty(shape.input_shape());
  for_each_share(shape.images, [&](const Share& share) {
    StagedImages gradients(gradient, 1);
    std::optional<StagedImages> inputs;
    std::optional<StagedImages> of_inputs;
    if (wanted.weight) inputs.emplace(operands.input, 1);
    if (wanted.input) of_inputs.emplace(of.input, 1);
    for (Index image = share.begin; image < share.end; ++image) {
      const float* const upstream = gradients.read(image, 1);
      if (inputs) {
        to_weight.sum(inputs->read(image, 1), upstream, sums.data() + share.number * size,
                      image > share.begin);
      }
      if (!of_inputs) continue;
      to_input.sum(upstream, weights.data(), of_inputs->place(image));
      of_inputs->write(image, 1);
    }
  });
  if (!wanted.weight) return of;
  wide_loops()->add_runs(sums.data() + size, {shares - 1, size, size}, sums.data());
  of.weight = shape.empty(shape.weight_shape());
  wide_loops()->transpose_out(sums.data(), {shape.taps(), shape.filters, stride},
                              {of.weight.data_ptr<float>(), shape.taps()});
  return of;
}

}  // namespace

constinit const ConvolutionMethod kDepthwise{suits_depthwise, depthwise_forward,
                                             depthwise_backward};

}  // namespace lockstep::kernels
