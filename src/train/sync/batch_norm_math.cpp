#include "train/sync/batch_norm_math.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/batch_norm_backward_elemt.h>
#include <ATen/ops/batch_norm_backward_reduce.h>
#include <ATen/ops/batch_norm_elemt.h>
#include <ATen/ops/batch_norm_gather_stats_with_counts.h>
#include <ATen/ops/batch_norm_stats.h>
#include <ATen/ops/batch_norm_update_stats.h>
#include <ATen/ops/tensor.h>

#include <numeric>

namespace lockstep::batch_norm {
namespace {

at::Tensor widened(const at::Tensor& tensor) {
  return tensor.scalar_type() == at::kDouble ? tensor : tensor.to(at::kFloat);
}

/// Shaped to broadcast against `input`.
at::Tensor by_channel(const at::Tensor& values, const at::Tensor& input) {
  std::vector<std::int64_t> shape(input.dim(), 1);
  shape[1] = -1;
  return values.view(shape);
}

at::Tensor sum_by_channel(const at::Tensor& values) {
  std::vector<std::int64_t> others{0};
  for (std::int64_t dim = 2; dim < values.dim(); ++dim) others.push_back(dim);
  return values.sum(others);
}

at::Tensor centred(const at::Tensor& input, const Moments& moments) {
  return widened(input) - by_channel(moments.mean, input);
}

at::Tensor gain_of(const BatchNormCall& call, const Moments& moments) {
  const at::Tensor& inverse = moments.inverse_deviation;
  return by_channel(call.weight.defined() ? inverse * call.weight : inverse, call.input);
}

at::Tensor upload(at::IntArrayRef counts, at::ScalarType type, at::Device device) {
  return at::tensor(counts, at::kLong).to(type).to(device, /*non_blocking=*/true);
}

double total_of(at::IntArrayRef counts) {
  return static_cast<double>(std::reduce(counts.begin(), counts.end()));
}

}  // namespace

Moments moments_of(const at::Tensor& input, double eps) {
  if (!input.is_cpu()) {
    const auto [mean, inverse_deviation] = at::batch_norm_stats(input, eps);
    return {mean, inverse_deviation};
  }
  const auto [mean, variance] = at::batch_norm_update_stats(widened(input), {}, {}, 0);
  return {mean, (variance + eps).rsqrt_()};
}

Moments merge(const Moments& parts, at::IntArrayRef counts, const BatchNormCall& call) {
  const at::ScalarType type = parts.mean.scalar_type();
  if (!parts.mean.is_cpu()) {
    // The kernel reads only the type of its first argument, and takes the counts in that.
    const auto [mean, inverse_deviation] = at::batch_norm_gather_stats_with_counts(
        parts.mean, parts.mean, parts.inverse_deviation, call.running_mean, call.running_var,
        call.momentum, call.eps,
        upload(counts, call.tracks() ? call.running_mean.scalar_type() : type,
               parts.mean.device()));
    return {mean, inverse_deviation};
  }
  const double total = total_of(counts);
  const at::Tensor shares = upload(counts, at::kDouble, at::kCPU).div_(total).unsqueeze(1);
  const at::Tensor mean = (shares * parts.mean).sum(0);
  const at::Tensor variances = parts.inverse_deviation.to(at::kDouble).pow(-2) - call.eps;
  const at::Tensor variance =
      (shares * (variances + (parts.mean - mean).square())).sum(0).clamp_min_(0);
  if (call.tracks()) {
    call.running_mean.mul_(1 - call.momentum).add_(mean, call.momentum);
    call.running_var.mul_(1 - call.momentum).add_(variance, call.momentum * total / (total - 1));
  }
  return {mean.to(type), (variance + call.eps).rsqrt_().to(type)};
}

at::Tensor normalize(const BatchNormCall& call, const Moments& moments) {
  const at::Tensor& input = call.input;
  if (!input.is_cpu()) {
    return at::batch_norm_elemt(input, call.weight, call.bias, moments.mean,
                                moments.inverse_deviation, call.eps);
  }
  const at::Tensor output = centred(input, moments).mul_(gain_of(call, moments));
  if (call.bias.defined()) output.add_(by_channel(call.bias, input));
  return output.to(input.scalar_type());
}

GradientSums sum_gradient(const at::Tensor& gradient, const BatchNormCall& call,
                          const Moments& moments) {
  if (!gradient.is_cpu()) {
    const auto [plain, by_deviation, of_weight, of_bias] = at::batch_norm_backward_reduce(
        gradient, call.input, moments.mean, moments.inverse_deviation, call.weight,
        /*input_g=*/true, /*weight_g=*/call.weight.defined(), /*bias_g=*/false);
    return {plain, by_deviation, of_weight};
  }
  const at::Tensor by_deviation = sum_by_channel(centred(call.input, moments).mul_(gradient));
  return {sum_by_channel(widened(gradient)), by_deviation,
          by_deviation * moments.inverse_deviation};
}

at::Tensor input_gradient(const at::Tensor& gradient, const BatchNormCall& call,
                          const Moments& moments, const GradientSums& sums,
                          at::IntArrayRef counts) {
  const at::Tensor& input = call.input;
  if (!gradient.is_cpu()) {
    return at::batch_norm_backward_elemt(
        gradient, input, moments.mean, moments.inverse_deviation,
        call.weight.defined() ? call.weight.to(moments.mean.scalar_type()) : call.weight,
        sums.plain, sums.by_deviation, upload(counts, at::kInt, gradient.device()));
  }
  const double total = total_of(counts);
  const at::Tensor slope = sums.by_deviation * moments.inverse_deviation.square() / -total;
  return centred(input, moments)
      .mul_(by_channel(slope, input))
      .add_(gradient)
      .sub_(by_channel(sums.plain / total, input))
      .mul_(gain_of(call, moments))
      .to(input.scalar_type());
}

}  // namespace lockstep::batch_norm
