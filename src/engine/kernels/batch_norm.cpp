// Batch norm in training mode on channels-last images, in two passes over memory each way.
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/native_batch_norm_backward_cpu_dispatch.h>
#include <ATen/ops/native_batch_norm_cpu_dispatch.h>
#include <torch/library.h>

#include <cmath>

#include "engine/kernels/loops.h"
#include "engine/kernels/operators.h"

namespace lockstep::kernels {
namespace {

using Triple = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

constexpr std::int64_t kLeastNormalizedChannels = 16;

bool suits_batch_norm(const at::Tensor& input, bool training,
                      std::initializer_list<Maybe> by_channel) {
  return training && is_channels_last(input) && input.size(1) >= kLeastNormalizedChannels &&
         input.numel() > input.size(1) && std::ranges::all_of(by_channel, [&](const Maybe& one) {
           return is_given(one) && one->is_cpu() && one->scalar_type() == at::kFloat &&
                  one->numel() == input.size(1) && one->is_contiguous();
         });
}

at::Tensor affine_map(const PixelParts& parts, const Affine& affine, const at::Tensor& input,
                      const void* other) {
  at::Tensor output = at::empty_like(input, at::MemoryFormat::ChannelsLast);
  for_each_index(parts.count, [&](std::int64_t part) {
    channel_affine(parts[part], affine, input.const_data_ptr(), other, output.data_ptr());
  });
  return output;
}

Triple normalize(const at::Tensor& input, const Maybe& weight, const Maybe& bias,
                 const Maybe& running_mean, const Maybe& running_var, bool training,
                 double momentum, double eps) {
  if (!suits_batch_norm(input, training, {weight, bias, running_mean, running_var})) {
    return at::cpu::native_batch_norm(input, weight, bias, running_mean, running_var, training,
                                      momentum, eps);
  }
  const PixelParts parts(input);
  std::vector<double> means(parts.count * parts.channels);
  std::vector<double> squares(means.size());
  for_each_index(parts.count, [&](std::int64_t part) {
    const std::int64_t at = part * parts.channels;
    channel_moments(parts[part], input.const_data_ptr(), &means[at], &squares[at]);
  });

  const at::Tensor saved_mean = at::empty({parts.channels}, at::kFloat);
  const at::Tensor saved_inverse = at::empty_like(saved_mean);
  auto* const centre = saved_mean.data_ptr<float>();
  auto* const inverse = saved_inverse.data_ptr<float>();
  auto* const kept_mean = running_mean->data_ptr<float>();
  auto* const kept_variance = running_var->data_ptr<float>();
  const auto* const gain = weight->const_data_ptr<float>();
  const auto pixels = static_cast<double>(parts.pixels);
  std::vector<float> scale(parts.channels);
  for (std::int64_t c = 0; c < parts.channels; ++c) {
    double mean = 0;
    double total = 0;
    for (std::int64_t part = 0; part < parts.count; ++part) {
      const auto size = static_cast<double>(parts[part].count);
      const auto before = static_cast<double>(parts[part].first);
      const double shift = means[part * parts.channels + c] - mean;
      mean += shift * size / (before + size);
      total += squares[part * parts.channels + c] + shift * shift * before * size / (before + size);
    }
    centre[c] = static_cast<float>(mean);
    inverse[c] =
        total == 0 && eps == 0 ? 0 : static_cast<float>(1 / std::sqrt(total / pixels + eps));
    scale[c] = inverse[c] * gain[c];
    kept_mean[c] = static_cast<float>(momentum * mean + (1 - momentum) * kept_mean[c]);
    kept_variance[c] =
        static_cast<float>(momentum * total / (pixels - 1) + (1 - momentum) * kept_variance[c]);
  }
  const Affine affine{centre, scale.data(), bias->const_data_ptr<float>()};
  return {affine_map(parts, affine, input, nullptr), saved_mean, saved_inverse};
}

Triple normalize_backward(const at::Tensor& gradient, const at::Tensor& input, const Maybe& weight,
                          const Maybe& running_mean, const Maybe& running_var,
                          const Maybe& saved_mean, const Maybe& saved_inverse, bool training,
                          double eps, std::array<bool, 3> wanted) {
  if (!suits_batch_norm(input, training, {weight, saved_mean, saved_inverse}) ||
      gradient.dtype() != input.dtype() || gradient.sizes() != input.sizes()) {
    return at::cpu::native_batch_norm_backward(gradient, input, weight, running_mean, running_var,
                                               saved_mean, saved_inverse, training, eps, wanted);
  }
  const PixelParts parts(input);
  const at::Tensor dense = gradient.contiguous(at::MemoryFormat::ChannelsLast);
  const auto* const centre = saved_mean->const_data_ptr<float>();
  std::vector<double> sums(parts.count * parts.channels);
  std::vector<double> products(sums.size());
  for_each_index(parts.count, [&](std::int64_t part) {
    const std::int64_t at = part * parts.channels;
    channel_sums(parts[part], dense.const_data_ptr(), input.const_data_ptr(), centre, &sums[at],
                 &products[at]);
  });

  const at::Tensor of_weight = at::empty({parts.channels}, at::kFloat);
  const at::Tensor of_bias = at::empty_like(of_weight);
  auto* const weight_out = of_weight.data_ptr<float>();
  auto* const bias_out = of_bias.data_ptr<float>();
  const auto* const inverses = saved_inverse->const_data_ptr<float>();
  const auto* const gain = weight->const_data_ptr<float>();
  const auto pixels = static_cast<double>(parts.pixels);
  std::vector<float> scale(parts.channels);
  std::vector<float> shift(parts.channels);
  std::vector<float> gradient_scale(parts.channels);
  for (std::int64_t c = 0; c < parts.channels; ++c) {
    for (std::int64_t part = 1; part < parts.count; ++part) {
      sums[c] += sums[part * parts.channels + c];
      products[c] += products[part * parts.channels + c];
    }
    const double inverse = inverses[c];
    weight_out[c] = static_cast<float>(products[c] * inverse);
    bias_out[c] = static_cast<float>(sums[c]);
    gradient_scale[c] = inverses[c] * gain[c];
    scale[c] = static_cast<float>(-products[c] * inverse * inverse / pixels * gradient_scale[c]);
    shift[c] = static_cast<float>(-sums[c] / pixels * gradient_scale[c]);
  }
  const Affine affine{centre, scale.data(), shift.data(), gradient_scale.data()};
  return {wanted[0] ? affine_map(parts, affine, input, dense.const_data_ptr()) : at::Tensor(),
          wanted[1] ? of_weight : at::Tensor(), wanted[2] ? of_bias : at::Tensor()};
}

}  // namespace

void add_batch_norm(torch::Library& cpu) {
  cpu.impl("native_batch_norm", TORCH_FN(normalize));
  cpu.impl("native_batch_norm_backward", TORCH_FN(normalize_backward));
}

}  // namespace lockstep::kernels
