// A network's first convolution, whose few channels fill little of a vector. The vectors run over
// the filters instead, and the product reads its windows straight from a padded copy of each image.
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <vector>

#include "engine/kernels/convolution.h"
#include "engine/kernels/operators.h"
#include "engine/kernels/wide/loops.h"

namespace lockstep::kernels {
namespace {

using wide::Index;

constexpr Index kMostChannels = 4;

bool suits_direct(const Convolution& shape, bool needs_input_gradient) {
  return wide::loops() != nullptr && !shape.windows.is_bfloat16 && !needs_input_gradient &&
         shape.windows.channels <= kMostChannels && shape.filters % wide::kPanel == 0 &&
         shares_evenly(shape.images);
}

class PaddedImage {
 public:
  explicit PaddedImage(const Windows& windows)
      : windows_(windows),
        line_((windows.x.input + 2 * windows.x.padding) * windows.channels),
        values_((windows.y.input + 2 * windows.y.padding) * line_) {
    for (Index y = 0; y < windows.y.output; ++y) {
      for (Index x = 0; x < windows.x.output; ++x) {
        corners.push_back(y * windows.y.stride * line_ + x * windows.x.stride * windows.channels);
      }
    }
    for (Index y = 0; y < windows.y.window; ++y) {
      for (Index i = 0; i < windows.x.window * windows.channels; ++i) taps.push_back(y * line_ + i);
    }
  }

  const float* copy_of(const at::Tensor& input, Index image) {
    const Index length = windows_.x.input * windows_.channels;
    const float* from = input.const_data_ptr<float>() + image * windows_.y.input * length;
    for (Index y = 0; y < windows_.y.input; ++y, from += length) {
      const Index at = (y + windows_.y.padding) * line_ + windows_.x.padding * windows_.channels;
      std::copy_n(from, length, &values_[at]);
    }
    return values_.data();
  }

  std::vector<Index> corners;  ///< Where each window begins.
  std::vector<Index> taps;     ///< From there to each of its values.

 private:
  Windows windows_;
  Index line_;
  std::vector<float> values_;
};

at::Tensor direct_forward(const Convolution& shape, const Operands& operands,
                          const at::Tensor& bias) {
  const at::Tensor by_tap = operands.weight.permute({2, 3, 1, 0}).contiguous();
  at::Tensor output = empty_images(shape.output_shape(), at::kFloat);
  for_each_share(shape.images, [&](const Share& share) {
    PaddedImage padded(shape.windows);
    for (Index image = share.begin; image < share.end; ++image) {
      wide::loops()->multiply(
          {.left = padded.copy_of(operands.input, image),
           .rows = padded.corners,
           .terms = padded.taps,
           .right = {by_tap.const_data_ptr<float>(), shape.filters},
           .columns = shape.filters,
           .out = {output.data_ptr<float>() + image * shape.pixels_out() * shape.filters,
                   shape.filters},
           .addend = {bias.defined() ? bias.const_data_ptr<float>() : nullptr}});
    }
  });
  return output;
}

Operands direct_backward(const Convolution& shape, const Operands& operands,
                         const at::Tensor& gradient, Wanted wanted) {
  if (!wanted.weight) return {};
  const Windows& windows = shape.windows;
  const at::Tensor sums = at::zeros({count_shares(shape.images), windows.y.window, windows.x.window,
                                     windows.channels, shape.filters},
                                    gradient.options());
  for_each_share(shape.images, [&](const Share& share) {
    PaddedImage padded(windows);
    const wide::Panels<float> sum{sums.data_ptr<float>() + share.number * sums.stride(0),
                                  shape.filters};
    for (Index image = share.begin; image < share.end; ++image) {
      wide::loops()->multiply(
          {.left = padded.copy_of(operands.input, image),
           .rows = padded.taps,
           .terms = padded.corners,
           .right = {gradient.const_data_ptr<float>() + image * shape.pixels_out() * shape.filters,
                     shape.filters},
           .columns = shape.filters,
           .out = sum,
           .addend = sum.read_only()});
    }
  });
  return {.weight = empty_images(operands.weight.sizes(), at::kFloat)
                        .copy_(sums.sum(0).permute({3, 2, 0, 1}))};
}

}  // namespace

constinit const ConvolutionMethod kDirectly{suits_direct, direct_forward, direct_backward};

}  // namespace lockstep::kernels
