// A network's first convolution, whose few channels fill little of a vector. The vectors run over
// the filters instead, and the product reads its windows straight from a padded copy of each image.
#include <algorithm>
#include <vector>

#include "engine/kernels/convolution/method.h"
#include "engine/kernels/operators.h"
#include "engine/kernels/staged_images.h"

namespace lockstep::kernels {
namespace {

constexpr Index kChannelsOfTaps = 8;  // From here on, a product for each tap is as good.

bool suits_direct(const Convolution& shape, bool needs_input_gradient) {
  const Windows& windows = shape.windows;
  return suits_wide_loops(shape) && !shape.is_depthwise && !needs_input_gradient &&
         windows.channels < kChannelsOfTaps && shape.filters >= wide::kPanel / 2;
}

/// In the layout that the input has.
class PaddedImage {
 public:
  PaddedImage(const Windows& windows, const at::Tensor& input)
      : windows_(windows),
        input_(input.const_data_ptr<float>()),
        planes_(input.is_contiguous() ? windows.channels : 1),
        pixel_(windows.channels / planes_),
        line_((windows.x.input + 2 * windows.x.padding) * pixel_),
        plane_((windows.y.input + 2 * windows.y.padding) * line_),
        values_(planes_ * plane_) {
    for (Index y = 0; y < windows.y.output; ++y) {
      for (Index x = 0; x < windows.x.output; ++x) {
        corners.push_back(y * windows.y.stride * line_ + x * windows.x.stride * pixel_);
      }
    }
    for (Index y = 0; y < windows.y.window; ++y) {
      for (Index x = 0; x < windows.x.window; ++x) {
        const Index first = y * windows.y.dilation * line_ + x * windows.x.dilation * pixel_;
        for (Index c = 0; c < windows.channels; ++c) {
          taps.push_back(first + (planes_ > 1 ? c * plane_ : c));
        }
      }
    }
  }

  const float* copy_of(Index image) {
    const Index length = windows_.x.input * pixel_;
    const float* from = input_ + image * planes_ * windows_.y.input * length;
    for (Index plane = 0; plane < planes_; ++plane) {
      float* to =
          &values_[plane * plane_ + windows_.y.padding * line_ + windows_.x.padding * pixel_];
      for (Index y = 0; y < windows_.y.input; ++y, from += length, to += line_) {
        std::copy_n(from, length, to);
      }
    }
    return values_.data();
  }

  std::vector<Index> corners;  ///< Where each window begins.
  std::vector<Index> taps;     ///< From there to each of its values, in channels-last order.

 private:
  Windows windows_;
  const float* input_;
  Index planes_, pixel_, line_, plane_;
  std::vector<float> values_;
};

at::Tensor direct_forward(const Convolution& shape, const Operands& operands,
                          const at::Tensor& bias) {
  const at::Tensor weight = operands.weight.contiguous(at::MemoryFormat::ChannelsLast);
  const Index size = shape.taps() * shape.windows.channels;
  const PackedMatrix by_tap(size, shape.filters);
  wide_loops()->transpose_in(weight.const_data_ptr<float>(), {shape.filters, size, size},
                             by_tap.panels());
  const at::Tensor output = shape.empty(shape.output_shape());
  for_each_share(shape.images, [&](const Share& share) {
    PaddedImage padded(shape.windows, operands.input);
    const StagedImages outputs(output, 1);
    for (Index image = share.begin; image < share.end; ++image) {
      wide_loops()->multiply({.left = padded.copy_of(image),
                              .rows = padded.corners,
                              .terms = padded.taps,
                              .right = by_tap.panels().read_only(),
                              .columns = shape.filters,
                              .out = {outputs.place(image), outputs.stride()},
                              .bias = floats_or_null(bias)});
      outputs.write(image, 1);
    }
  });
  return output;
}

Operands direct_backward(const Convolution& shape, const Operands& operands,
                         const at::Tensor& gradient, Wanted /*wanted*/) {
  const Windows& windows = shape.windows;
  const at::Tensor sums = empty_floats({count_shares(shape.images), windows.y.window,
                                        windows.x.window, windows.channels, shape.filters});
  for_each_share(shape.images, [&](const Share& share) {
    PaddedImage padded(windows, operands.input);
    StagedImages gradients(gradient, 1);
    for (Index image = share.begin; image < share.end; ++image) {
      wide_loops()->multiply(
          {.left = padded.copy_of(image),
           .rows = padded.taps,
           .terms = padded.corners,
           .right = {gradients.read(image, 1), gradients.stride()},
           .columns = shape.filters,
           .out = {sums.data_ptr<float>() + share.number * sums.stride(0), shape.filters},
           .adds = image > share.begin});
    }
  });
  return {.weight = shape.empty(shape.weight_shape()).copy_(sums.sum(0).permute({3, 2, 0, 1}))};
}

}  // namespace

constinit const ConvolutionMethod kDirectly{suits_direct, direct_forward, direct_backward};

}  // namespace lockstep::kernels
