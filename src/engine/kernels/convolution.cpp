// Chooses how to compute a convolution, by its types and shapes.
#include "engine/kernels/convolution.h"

#include <ATen/ops/convolution_backward_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/convolution_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/library.h>

#include <vector>

#include "engine/kernels/operators.h"

namespace lockstep::kernels {
namespace {

using Triple = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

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

/// Nothing unless LibTorch's result would be channels-last too.
std::optional<Convolution> shape_of(const at::Tensor& input, const at::Tensor& weight,
                                    const ConvolutionSettings& how) {
  if (!is_images(input) || !is_images(weight) || weight.dtype() != input.dtype() ||
      weight.size(1) != input.size(1) || how.transposed || how.groups != 1 ||
      how.stride.size() != 2 || how.padding.size() != 2 || how.dilation != at::IntArrayRef{1, 1} ||
      (input.suggest_memory_format() != at::MemoryFormat::ChannelsLast &&
       weight.suggest_memory_format() != at::MemoryFormat::ChannelsLast)) {
    return std::nullopt;
  }
  std::array<Axis, 2> axes{};
  for (int i = 0; i < 2; ++i) {
    const std::int64_t room = input.size(2 + i) + 2 * how.padding[i] - weight.size(2 + i);
    if (room < 0 || how.stride[i] < 1 || how.padding[i] < 0) return std::nullopt;
    axes[i] = {input.size(2 + i), room / how.stride[i] + 1, weight.size(2 + i), how.stride[i],
               how.padding[i]};
  }
  return Convolution{{axes[0], axes[1], input.size(1), input.scalar_type() == at::kBFloat16},
                     input.size(0),
                     weight.size(0)};
}

const ConvolutionMethod* method_for(const std::optional<Convolution>& shape,
                                    bool needs_input_gradient) {
  for (const ConvolutionMethod* method : {&kByWinograd, &kByUnfolding, &kDirectly}) {
    if (shape && method->suits(*shape, needs_input_gradient)) return method;
  }
  return nullptr;
}

at::Tensor dense(const at::Tensor& images) {
  return images.contiguous(at::MemoryFormat::ChannelsLast);
}

at::Tensor as(at::ScalarType type, const at::Tensor& tensor) {
  return tensor.defined() ? tensor.to(type) : tensor;
}

/// LibTorch's own sum of these is scalar.
at::Tensor sum_by_channel(const at::Tensor& images) {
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
  const ConvolutionMethod* const method = method_for(shape, false);
  const bool bias_fits = !bias.defined() || (bias.dtype() == input.dtype() && bias.is_cpu() &&
                                             bias.dim() == 1 && bias.size(0) == weight.size(0));
  if (!shape || method == nullptr || !bias_fits) {
    return at::compositeexplicitautograd::convolution(input, weight, bias, how.stride, how.padding,
                                                      how.dilation, how.transposed,
                                                      how.output_padding, how.groups);
  }
  return method->forward(*shape, {dense(input), dense(weight)},
                         bias.defined() ? bias.contiguous() : bias);
}

Triple backward(const at::Tensor& gradient, const Operands& operands,
                at::OptionalIntArrayRef bias_sizes, const ConvolutionSettings& how,
                std::array<bool, 3> wanted) {
  const auto& [input, weight] = operands;
  const auto shape = shape_of(input, weight, how);
  const ConvolutionMethod* const method = method_for(shape, wanted[0]);
  if (!shape || method == nullptr || gradient.dtype() != input.dtype() ||
      gradient.sizes() != at::IntArrayRef(shape->output_shape())) {
    return at::compositeexplicitautograd::convolution_backward(
        gradient, input, weight, bias_sizes, how.stride, how.padding, how.dilation, how.transposed,
        how.output_padding, how.groups, wanted);
  }
  const at::Tensor pixels = dense(gradient);
  const at::Tensor of_bias = wanted[2] ? sum_by_channel(pixels) : at::Tensor();
  const Operands of =
      method->backward(*shape, {dense(input), dense(weight)}, pixels, {wanted[0], wanted[1]});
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

void add_convolution(torch::Library& cpu) {
  cpu.impl("convolution", TORCH_FN(convolution));
  cpu.impl("convolution_backward", TORCH_FN(convolution_backward));
}

}  // namespace lockstep::kernels
