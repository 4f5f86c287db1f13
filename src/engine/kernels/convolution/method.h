#pragma once
#include <ATen/core/Tensor.h>

#include "engine/kernels/gemm.h"
#include "engine/kernels/loops.h"

namespace lockstep::kernels {

/// A 2-d convolution that is not transposed, with one group or one for each channel.
struct Convolution {
  Windows windows;
  Index images;
  Index filters;  ///< Output channels.
  bool is_depthwise;
  at::MemoryFormat format;  ///< Of the results.
  /// Such weights may be counting a mask, and need its zeros exact.
  bool has_hand_made_weights;

  [[nodiscard]] Index pixels_in() const { return windows.y.input * windows.x.input; }
  [[nodiscard]] Index pixels_out() const { return windows.y.output * windows.x.output; }
  [[nodiscard]] Index taps() const { return windows.y.window * windows.x.window; }
  /// The input pixel that an output pixel reads through a tap; -1 in the padding.
  [[nodiscard]] Index source(Index y, Index x, Index tap_y, Index tap_x) const {
    const Index row = windows.y.start(y) + tap_y * windows.y.dilation;
    const Index column = windows.x.start(x) + tap_x * windows.x.dilation;
    const bool inside =
        row >= 0 && row < windows.y.input && column >= 0 && column < windows.x.input;
    return inside ? row * windows.x.input + column : -1;
  }

  [[nodiscard]] std::array<Index, 4> input_shape() const {
    return {images, windows.channels, windows.y.input, windows.x.input};
  }
  [[nodiscard]] std::array<Index, 4> output_shape() const {
    return {images, filters, windows.y.output, windows.x.output};
  }
  [[nodiscard]] std::array<Index, 4> weight_shape() const {
    return {filters, is_depthwise ? 1 : windows.channels, windows.y.window, windows.x.window};
  }
  /// For a float32 result.
  [[nodiscard]] at::Tensor empty(at::IntArrayRef sizes) const;
};

/// Each is dense, in either layout.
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
  /// Needs no input unless the weight's gradient is wanted.
  Operands (*backward)(const Convolution& shape, const Operands& operands,
                       const at::Tensor& gradient, Wanted wanted);
};

extern const ConvolutionMethod kByWinograd;
extern const ConvolutionMethod kByTaps;
extern const ConvolutionMethod kByUnfolding;
extern const ConvolutionMethod kDirectly;
extern const ConvolutionMethod kDepthwise;

/// What the methods in our own vectors need: float32, and images for every thread.
[[nodiscard]] bool suits_wide_loops(const Convolution& shape);

[[nodiscard]] inline const float* floats_or_null(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.const_data_ptr<float>() : nullptr;
}

}  // namespace lockstep::kernels
