#pragma once
#include <ATen/core/Tensor.h>

#include <optional>

namespace lockstep {

/// The arguments of batch norm in training mode. Only `input` is sure to be defined.
struct BatchNormCall {
  at::Tensor input;
  at::Tensor weight;
  at::Tensor bias;
  at::Tensor running_mean;
  at::Tensor running_var;
  double momentum = 0;
  double eps = 0;

  [[nodiscard]] bool tracks() const { return running_mean.defined() && running_var.defined(); }
};

/// Batch norm in the steps between which ranks communicate. On a GPU each is one kernel of ATen's,
/// which has none of them for the CPU. Values by channel are float32, or float64 for such an input.
namespace batch_norm {

struct Moments {
  at::Tensor mean;
  at::Tensor inverse_deviation;
};
[[nodiscard]] Moments moments_of(const at::Tensor& input, double eps);

/// Of parts with `counts` values a channel, none of them 0, whose moments are the rows of `parts`.
/// Updates the running statistics.
[[nodiscard]] Moments merge(const Moments& parts, at::IntArrayRef counts,
                            const BatchNormCall& call);

[[nodiscard]] at::Tensor normalize(const BatchNormCall& call, const Moments& moments);

struct GradientSums {
  at::Tensor plain;
  at::Tensor by_deviation;  ///< Of the gradient times the input's distance from the mean.
  at::Tensor of_weight{};
};
[[nodiscard]] GradientSums sum_gradient(const at::Tensor& gradient, const BatchNormCall& call,
                                        const Moments& moments);

/// `sums` are those of all the parts.
[[nodiscard]] at::Tensor input_gradient(const at::Tensor& gradient, const BatchNormCall& call,
                                        const Moments& moments, const GradientSums& sums,
                                        at::IntArrayRef counts);

}  // namespace batch_norm
}  // namespace lockstep
