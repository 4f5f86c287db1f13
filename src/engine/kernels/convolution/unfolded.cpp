// Convolutions whose weights outweigh their images, as matrix products. oneDNN rearranges the
// weights in each of the three passes, which then costs more than the arithmetic. Channels-last
// weights are a matrix as they stand. This serves bfloat16, and threads that have few images each.
#include <ATen/ops/mm.h>

#include "engine/kernels/convolution/method.h"
#include "engine/kernels/operators.h"
#include "engine/torch_compat/storage.h"

namespace lockstep::kernels {
namespace {

// The unfolded images may be this many times the size of the weights.
constexpr std::int64_t kMostRowsAFilter = 4;
constexpr std::int64_t kLeastUnfoldedChannels = 32;

bool suits_unfolding(const Convolution& shape, bool /*needs_input_gradient*/) {
  return shape.format == at::MemoryFormat::ChannelsLast && !shape.is_depthwise &&
         shape.windows.y.dilation == 1 && shape.windows.x.dilation == 1 &&
         shape.windows.channels >= kLeastUnfoldedChannels &&
         shape.images * shape.pixels_out() <= kMostRowsAFilter * shape.filters;
}

at::Tensor unfolded(const Convolution& shape, const at::Tensor& images) {
  const at::Tensor input = images.contiguous(at::MemoryFormat::ChannelsLast);
  const Windows& windows = shape.windows;
  at::Tensor rows = at::empty(
      {shape.images * shape.pixels_out(), windows.y.window * windows.x.window * windows.channels},
      input.options());
  for_each_index(shape.images, [&](std::int64_t image) {
    unfold_image(windows, image, input.const_data_ptr(), rows.data_ptr());
  });
  return rows;
}

at::Tensor as_matrix(const at::Tensor& weight) {
  return weight.permute({0, 2, 3, 1}).reshape({weight.size(0), -1});
}

/// The same memory as a channels-last tensor that is no view, which autograd may then keep.
at::Tensor as_channels_last(const at::Tensor& matrix, at::IntArrayRef sizes) {
  torch_compat::reshape_to_channels_last(matrix, sizes);
  return matrix;
}

at::Tensor unfolded_forward(const Convolution& shape, const Operands& operands,
                            const at::Tensor& bias) {
  const at::Tensor pixels = at::mm(unfolded(shape, operands.input), as_matrix(operands.weight).t());
  if (bias.defined()) pixels.add_(bias);
  return as_channels_last(pixels, shape.output_shape());
}

Operands unfolded_backward(const Convolution& shape, const Operands& operands,
                           const at::Tensor& gradient, Wanted wanted) {
  const at::Tensor pixels = gradient.permute({0, 2, 3, 1}).reshape({-1, shape.filters});
  Operands of;
  if (wanted.input) {
    const at::Tensor rows = at::mm(pixels, as_matrix(operands.weight));
    of.input = at::empty(shape.input_shape(), gradient.options(), shape.format);
    for_each_index(shape.images, [&](std::int64_t image) {
      fold_image(shape.windows, image, rows.const_data_ptr(), of.input.data_ptr());
    });
  }
  if (wanted.weight) {
    of.weight = as_channels_last(at::mm(pixels.t(), unfolded(shape, operands.input)),
                                 operands.weight.sizes());
  }
  return of;
}

}  // namespace

constinit const ConvolutionMethod kByUnfolding{suits_unfolding, unfolded_forward,
                                               unfolded_backward};

}  // namespace lockstep::kernels
