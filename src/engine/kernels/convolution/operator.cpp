// Chooses how to compute a convolution.
#include <ATen/core/Tensor.h>
#include <ATen/ops/convolution_backward_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/convolution_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/library.h>

#include <vector>

#include "engine/kernels/convolution/method.h"
#include "engine/kernels/operators.h"

namespace lockstep::kernels {
namespace {

struct ConvolutionSettings {
  at::IntArrayRef stride, padding, dilation;
  bool transposed;
  at::IntArrayRef output_padding;
  std::int64_t groups;
};

/// A step that takes gradients itself does so under autocast, which would narrow the methods' own
/// products.
struct NoAutocast {
  c10::impl::ExcludeDispatchKeyGuard guard{c10::autocast_dispatch_keyset};
};

/// A box, a blur or an edge filter repeats a value in its first 3×3 window. Trained weights do not.
bool is_hand_made(const at::Tensor& weight) {
  if (!is_floats(weight) || weight.size(2) != 3 || weight.size(3) != 3) return false;
  const auto value = [&](Index tap) {
    return weight.const_data_ptr<float>()[tap / 3 * weight.stride(2) + tap % 3 * weight.stride(3)];
  };
  for (Index tap = 1; tap < 9; ++tap) {
    for (Index earlier = 0; earlier < tap; ++earlier) {
      if (value(tap) == value(earlier)) return true;
    }
  }
  return false;
}

/// For a transposed convolution, the one of which it is the input's gradient.
std::optional<Convolution> shape_of(const at::Tensor& input, const at::Tensor& weight,
                                    const ConvolutionSettings& how) {
  if (!is_images(input) || !is_images(weight) || weight.dtype() != input.dtype() ||
      how.stride.size() != 2 || how.padding.size() != 2 || how.dilation.size() != 2 ||
      (how.transposed && how.output_padding.size() != 2)) {
    return std::nullopt;
  }
  const Index channels = weight.size(1) * how.groups;
  const bool is_depthwise = how.groups > 1 && weight.size(0) == how.groups && weight.size(1) == 1;
  if ((how.groups != 1 && !is_depthwise) ||
      input.size(1) != (how.transposed ? weight.size(0) : channels)) {
    return std::nullopt;
  }
  std::array<Axis, 2> axes{};
  for (int i = 0; i < 2; ++i) {
    const Index reach = how.dilation[i] * (weight.size(2 + i) - 1) + 1 - 2 * how.padding[i];
    const Index spare = how.transposed ? how.output_padding[i] : 0;
    const Index given = input.size(2 + i);
    const Index size = how.transposed ? (given - 1) * how.stride[i] + reach + spare : given;
    if (size < std::max<Index>(reach, 1) || how.dilation[i] < 1 || how.padding[i] < 0 ||
        spare < 0 || spare >= how.stride[i]) {
      return std::nullopt;
    }
    axes[i] = {size,
               (size - reach) / how.stride[i] + 1,
               weight.size(2 + i),
               how.stride[i],
               how.padding[i],
               how.dilation[i]};
  }
  // LibTorch's rule, since programs may view the results.
  const bool is_last = input.suggest_memory_format() == at::MemoryFormat::ChannelsLast ||
                       weight.suggest_memory_format() == at::MemoryFormat::ChannelsLast;
  return Convolution{{axes[0], axes[1], channels, input.scalar_type() == at::kBFloat16},
                     input.size(0),
                     weight.size(0),
                     is_depthwise,
                     is_last ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous,
                     is_hand_made(weight)};
}

const ConvolutionMethod* method_for(const std::optional<Convolution>& shape,
                                    bool needs_input_gradient) {
  for (const ConvolutionMethod* method :
       {&kByWinograd, &kByTaps, &kDepthwise, &kDirectly, &kByUnfolding}) {
    if (shape && method->suits(*shape, needs_input_gradient)) return method;
  }
  return nullptr;
}

at::Tensor dense(const at::Tensor& images) {
  return images.is_contiguous() ? images : images.contiguous(images.suggest_memory_format());
}

at::Tensor as(at::ScalarType type, const at::Tensor& tensor) {
  return tensor.defined() ? tensor.to(type) : tensor;
}

/// LibTorch's own sum of these is scalar.
at::Tensor sum_by_channel(const at::Tensor& images) {
  if (!images.is_contiguous(at::MemoryFormat::ChannelsLast)) {
    if (!is_floats(images) || wide_loops() == nullptr) return images.sum({0, 2, 3});
    const wide::Runs runs{images.size(0), images.size(2) * images.size(3), images[0].numel()};
    const at::Tensor sums = empty_floats({images.size(1)});
    for_each_index(images.size(1), [&](Index c) {
      const float* const first = images.const_data_ptr<float>() + c * runs.length;
      sums.data_ptr<float>()[c] =
          static_cast<float>(wide_loops()->gradient_sums(first, nullptr, runs, 0).sum);
    });
    return sums;
  }
  const PixelParts parts(images);
  const std::vector<float> zeros(parts.channels);
  std::vector<double> sums(parts.count * parts.channels);
  std::vector<double> unused(sums.size());
  for_each_index(parts.count, [&](std::int64_t part) {
    const std::int64_t at = part * parts.channels;
    channel_sums(parts[part], images.const_data_ptr(), images.const_data_ptr(), zeros.data(),
                 &sums[at], &unused[at]);
  });
  return at::from_blob(sums.data(), {parts.count, parts.channels}, at::kDouble)
      .sum(0)
      .to(images.scalar_type());
}

at::Tensor forward(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias,
                   const ConvolutionSettings& how) {
  const auto shape = shape_of(input, weight, how);
  const ConvolutionMethod* const method = method_for(shape, how.transposed);
  const Index filters = !shape ? 0 : how.transposed ? shape->windows.channels : shape->filters;
  const bool bias_fits = !bias.defined() || (bias.dtype() == input.dtype() && bias.is_cpu() &&
                                             bias.dim() == 1 && bias.size(0) == filters);
  if (!shape || method == nullptr || !bias_fits) {
    return at::compositeexplicitautograd::convolution(input, weight, bias, how.stride, how.padding,
                                                      how.dilation, how.transposed,
                                                      how.output_padding, how.groups);
  }
  if (!how.transposed) {
    return method->forward(*shape, {dense(input), dense(weight)},
                           bias.defined() ? bias.contiguous() : bias);
  }
  const at::Tensor output =
      method->backward(*shape, {.weight = dense(weight)}, dense(input), {true, false}).input;
  return bias.defined() ? output.add_(bias.view({-1, 1, 1})) : output;
}

Triple backward(const at::Tensor& gradient, const Operands& operands,
                at::OptionalIntArrayRef bias_sizes, const ConvolutionSettings& how,
                std::array<bool, 3> wanted) {
  const auto& [input, weight] = operands;
  const auto shape = shape_of(input, weight, how);
  const ConvolutionMethod* const method = method_for(shape, wanted[0] && !how.transposed);
  if (!shape || method == nullptr || gradient.dtype() != input.dtype() || !gradient.is_cpu() ||
      gradient.sizes() !=
          at::IntArrayRef(how.transposed ? shape->input_shape() : shape->output_shape())) {
    return at::compositeexplicitautograd::convolution_backward(
        gradient, input, weight, bias_sizes, how.stride, how.padding, how.dilation, how.transposed,
        how.output_padding, how.groups, wanted);
  }
  const at::Tensor pixels = dense(gradient);
  const at::Tensor of_bias = wanted[2] ? sum_by_channel(pixels) : at::Tensor();
  Operands of;
  if (how.transposed) {
    const Operands swapped{pixels, dense(weight)};
    if (wanted[0]) of.input = method->forward(*shape, swapped, {});
    if (wanted[1])
      of.weight = method->backward(*shape, swapped, dense(input), {false, true}).weight;
  } else if (wanted[0] || wanted[1]) {
    of = method->backward(*shape, {dense(input), dense(weight)}, pixels, {wanted[0], wanted[1]});
  }
  return {of.input, of.weight, of_bias};
}

at::Tensor convolution(const at::Tensor& input, const at::Tensor& weight, const Maybe& maybe_bias,
                       at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation,
                       bool transposed, at::IntArrayRef output_padding, std::int64_t groups) {
  const NoAutocast no_autocast;
  const ConvolutionSettings how{stride, padding, dilation, transposed, output_padding, groups};
  const at::Tensor bias = maybe_bias.value_or(at::Tensor());
  const at::ScalarType type = input.scalar_type();
  if (!is_emulated(type) || weight.dtype() != type || (bias.defined() && bias.dtype() != type)) {
    return forward(input, weight, bias, how);
  }
  return forward(as(at::kFloat, input), as(at::kFloat, weight), as(at::kFloat, bias), how).to(type);
}

Triple convolution_backward(const at::Tensor& gradient, const at::Tensor& input,
                            const at::Tensor& weight, at::OptionalIntArrayRef bias_sizes,
                            at::IntArrayRef stride, at::IntArrayRef padding,
                            at::IntArrayRef dilation, bool transposed,
                            at::IntArrayRef output_padding, std::int64_t groups,
                            std::array<bool, 3> wanted) {
  const NoAutocast no_autocast;
  const ConvolutionSettings how{stride, padding, dilation, transposed, output_padding, groups};
  const at::ScalarType type = input.scalar_type();
  if (!is_emulated(type) || weight.dtype() != type) {
    return backward(gradient, {input, weight}, bias_sizes, how, wanted);
  }
  const auto [of_input, of_weight, of_bias] =
      backward(as(at::kFloat, gradient), {as(at::kFloat, input), as(at::kFloat, weight)},
               bias_sizes, how, wanted);
  return {as(type, of_input), as(type, of_weight), as(type, of_bias)};
}

}  // namespace

at::Tensor Convolution::empty(at::IntArrayRef sizes) const {
  return at::detail::empty_cpu(sizes, at::kFloat, false, format);
}

bool suits_wide_loops(const Convolution& shape) {
  return wide_loops() != nullptr && !shape.windows.is_bfloat16 && shares_evenly(shape.images);
}

void add_convolution(torch::Library& cpu) {
  cpu.impl("convolution", TORCH_FN(convolution));
  cpu.impl("convolution_backward", TORCH_FN(convolution_backward));
}

}  // namespace lockstep::kernels
