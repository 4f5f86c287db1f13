// Batch norm in training mode. Channels-last images take two passes over memory each way. Others
// go a channel at a time, whose second pass finds it in the cache.
#include <ATen/ops/empty_like.h>
#include <ATen/ops/native_batch_norm_backward_cpu_dispatch.h>
#include <ATen/ops/native_batch_norm_cpu_dispatch.h>
#include <torch/library.h>

#include <cmath>

#include "engine/kernels/gemm.h"
#include "engine/kernels/loops.h"
#include "engine/kernels/operators.h"

namespace lockstep::kernels {
namespace {

constexpr std::int64_t kLeastNormalizedChannels = 16;

bool suits_batch_norm(const at::Tensor& input, bool training,
                      std::initializer_list<Maybe> by_channel) {
  return training &&
         (is_planar(input) ||
          (is_channels_last(input) && input.size(1) >= kLeastNormalizedChannels)) &&
         input.numel() > input.size(1) && std::ranges::all_of(by_channel, [&](const Maybe& one) {
           return is_given(one) && is_row(*one, input.size(1));
         });
}

/// What the forward pass makes of a channel's moments.
struct Statistics {
  const float* gain;
  const float* bias;
  float* centre;
  float* inverse;
  float* kept_mean;
  float* kept_variance;
  double pixels, momentum, eps;

  [[nodiscard]] wide::Rescaling take(Index c, wide::Moments moments) const {
    const auto [mean, total] = moments;
    centre[c] = static_cast<float>(mean);
    inverse[c] =
        total == 0 && eps == 0 ? 0 : static_cast<float>(1 / std::sqrt(total / pixels + eps));
    kept_mean[c] = static_cast<float>(momentum * mean + (1 - momentum) * kept_mean[c]);
    kept_variance[c] =
        static_cast<float>(momentum * total / (pixels - 1) + (1 - momentum) * kept_variance[c]);
    return {centre[c], inverse[c] * gain[c], bias[c], 0};
  }
};

/// What the backward pass makes of a channel's sums.
struct NormGradients {
  const float* gain;
  const float* centre;
  const float* inverse;
  float* of_weight;
  float* of_bias;
  double pixels;

  [[nodiscard]] wide::Rescaling take(Index c, wide::GradientSums sums) const {
    const float scale = inverse[c] * gain[c];
    const double normalized = sums.product * inverse[c];
    of_weight[c] = static_cast<float>(normalized);
    of_bias[c] = static_cast<float>(sums.sum);
    return {centre[c], static_cast<float>(-normalized * inverse[c] / pixels * scale),
            static_cast<float>(-sums.sum / pixels * scale), scale};
  }
};

/// Calls `body` with each channel of planar images, and the runs that it lies in.
template <typename Body>
void for_each_channel(const at::Tensor& images, const Body& body) {
  const Index channels = images.size(1);
  const Index pixels = images.size(2) * images.size(3);
  const wide::Runs runs{images.size(0), pixels, channels * pixels};
  for_each_run(channels, runs.count * pixels, [&](const Share& share) {
    for (Index c = share.begin; c < share.end; ++c) body(c, c * pixels, runs);
  });
}

at::Tensor normalize_planar(const at::Tensor& input, const Statistics& statistics) {
  const at::Tensor output = empty_floats(input.sizes());
  const auto* const x = input.const_data_ptr<float>();
  auto* const out = output.data_ptr<float>();
  for_each_channel(input, [&](Index c, Index at, wide::Runs runs) {
    const wide::Rescaling how = statistics.take(c, wide_loops()->moments(x + at, runs));
    wide_loops()->rescale(x + at, nullptr, runs, how, out + at);
  });
  return output;
}

at::Tensor planar_gradient(const at::Tensor& gradient, const at::Tensor& input,
                           const NormGradients& gradients, bool is_wanted) {
  const at::Tensor dense = gradient.contiguous();
  const at::Tensor of_input = is_wanted ? empty_floats(input.sizes()) : at::Tensor();
  const auto* const upstream = dense.const_data_ptr<float>();
  const auto* const x = input.const_data_ptr<float>();
  auto* const out = is_wanted ? of_input.data_ptr<float>() : nullptr;
  for_each_channel(input, [&](Index c, Index at, wide::Runs runs) {
    const wide::Rescaling how = gradients.take(
        c, wide_loops()->gradient_sums(upstream + at, x + at, runs, gradients.centre[c]));
    if (is_wanted) wide_loops()->rescale(x + at, upstream + at, runs, how, out + at);
  });
  return of_input;
}

/// The channels' rescalings, side by side as the channels-last loops take them.
class Rescalings {
 public:
  void add(wide::Rescaling how) {
    centre_.push_back(how.centre);
    scale_.push_back(how.scale);
    shift_.push_back(how.shift);
    other_scale_.push_back(how.other_scale);
  }

  at::Tensor apply(const PixelParts& parts, const at::Tensor& input, const void* other) const {
    const Affine affine{centre_.data(), scale_.data(), shift_.data(), other_scale_.data()};
    const at::Tensor output = at::empty_like(input, at::MemoryFormat::ChannelsLast);
    for_each_index(parts.count, [&](std::int64_t part) {
      channel_affine(parts[part], affine, input.const_data_ptr(), other, output.data_ptr());
    });
    return output;
  }

 private:
  std::vector<float> centre_, scale_, shift_, other_scale_;
};

at::Tensor normalize_channels_last(const at::Tensor& input, const Statistics& statistics) {
  const PixelParts parts(input);
  std::vector<double> means(parts.count * parts.channels);
  std::vector<double> squares(means.size());
  for_each_index(parts.count, [&](std::int64_t part) {
    const std::int64_t at = part * parts.channels;
    channel_moments(parts[part], input.const_data_ptr(), &means[at], &squares[at]);
  });
  Rescalings rescalings;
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
    rescalings.add(statistics.take(c, {mean, total}));
  }
  return rescalings.apply(parts, input, nullptr);
}

at::Tensor channels_last_gradient(const at::Tensor& gradient, const at::Tensor& input,
                                  const NormGradients& gradients, bool is_wanted) {
  const PixelParts parts(input);
  const at::Tensor dense = gradient.contiguous(at::MemoryFormat::ChannelsLast);
  std::vector<double> sums(parts.count * parts.channels);
  std::vector<double> products(sums.size());
  for_each_index(parts.count, [&](std::int64_t part) {
    const std::int64_t at = part * parts.channels;
    channel_sums(parts[part], dense.const_data_ptr(), input.const_data_ptr(), gradients.centre,
                 &sums[at], &products[at]);
  });
  Rescalings rescalings;
  for (std::int64_t c = 0; c < parts.channels; ++c) {
    for (std::int64_t part = 1; part < parts.count; ++part) {
      sums[c] += sums[part * parts.channels + c];
      products[c] += products[part * parts.channels + c];
    }
    rescalings.add(gradients.take(c, {sums[c], products[c]}));
  }
  return is_wanted ? rescalings.apply(parts, input, dense.const_data_ptr()) : at::Tensor();
}

double pixels_of(const at::Tensor& images) {
  return static_cast<double>(images.size(0) * images.size(2) * images.size(3));
}

Triple normalize(const at::Tensor& input, const Maybe& weight, const Maybe& bias,
                 const Maybe& running_mean, const Maybe& running_var, bool training,
                 double momentum, double eps) {
  if (!suits_batch_norm(input, training, {weight, bias, running_mean, running_var})) {
    return at::cpu::native_batch_norm(input, weight, bias, running_mean, running_var, training,
                                      momentum, eps);
  }
  const at::Tensor saved_mean = empty_floats({input.size(1)});
  const at::Tensor saved_inverse = empty_floats({input.size(1)});
  const Statistics statistics{.gain = weight->const_data_ptr<float>(),
                              .bias = bias->const_data_ptr<float>(),
                              .centre = saved_mean.data_ptr<float>(),
                              .inverse = saved_inverse.data_ptr<float>(),
                              .kept_mean = running_mean->data_ptr<float>(),
                              .kept_variance = running_var->data_ptr<float>(),
                              .pixels = pixels_of(input),
                              .momentum = momentum,
                              .eps = eps};
  return {(is_planar(input) ? normalize_planar : normalize_channels_last)(input, statistics),
          saved_mean, saved_inverse};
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
  const at::Tensor of_weight = empty_floats({input.size(1)});
  const at::Tensor of_bias = empty_floats({input.size(1)});
  const NormGradients gradients{.gain = weight->const_data_ptr<float>(),
                                .centre = saved_mean->const_data_ptr<float>(),
                                .inverse = saved_inverse->const_data_ptr<float>(),
                                .of_weight = of_weight.data_ptr<float>(),
                                .of_bias = of_bias.data_ptr<float>(),
                                .pixels = pixels_of(input)};
  const auto pass = is_planar(input) ? planar_gradient : channels_last_gradient;
  return {pass(gradient, input, gradients, wanted[0]), wanted[1] ? of_weight : at::Tensor(),
          wanted[2] ? of_bias : at::Tensor()};
}

}  // namespace

void add_batch_norm(torch::Library& cpu) {
  cpu.impl("native_batch_norm", TORCH_FN(normalize));
  cpu.impl("native_batch_norm_backward", TORCH_FN(normalize_backward));
}

}  // namespace lockstep::kernels
