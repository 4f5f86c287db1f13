#pragma once
#include <ATen/core/Tensor.h>

#include <cstdint>

#include "engine/kernels/loops.h"

namespace lockstep::kernels {

/// A plain 2-d convolution: one group, no dilation, not transposed.
struct Convolution {
  Windows windows;
  std::int64_t images;
  std::int64_t filters;  ///< Output channels.

  [[nodiscard]] std::array<std::int64_t, 4> output_shape() const {
    return {images, filters, windows.y.output, windows.x.output};
  }
  [[nodiscard]] std::int64_t pixels_in() const { return windows.y.input * windows.x.input; }
  [[nodiscard]] std::int64_t pixels_out() const { return windows.y.output * windows.x.output; }
};

/// All are dense and channels-last, as the results must be.
struct Operands {
  at::Tensor input;
  at::Tensor weight;
};

struct Wanted {
  bool input;
  bool weight;
};

struct ConvolutionMethod {
  bool (*suits)(const Convolution& shape, bool needs_input_gradient);
  /// `bias` is contiguous, or undefined.
  at::Tensor (*forward)(const Convolution& shape, const Operands& operands, const at::Tensor& bias);
  Operands (*backward)(const Convolution& shape, const Operands& operands,
                       const at::Tensor& gradient, Wanted wanted);
};

extern const ConvolutionMethod kByWinograd;
extern const ConvolutionMethod kByUnfolding;
extern const ConvolutionMethod kDirectly;

}  // namespace lockstep::kernels
