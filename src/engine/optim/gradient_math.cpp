#include "engine/optim/gradient_math.h"

#include <ATen/ops/_amp_foreach_non_finite_check_and_unscale.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <map>

#include "engine/comm/group.h"
#include "engine/comm/vector_kernels.h"

namespace lockstep {
namespace {

template <typename Kernel>
auto over_elements(const at::Tensor& values, const Kernel& kernel) {
  return values.scalar_type() == at::kDouble ? kernel(values.data_ptr<double>(), values.numel())
                                             : kernel(values.data_ptr<float>(), values.numel());
}

std::vector<at::Tensor> held_gradients(const FlatParameters& flat) {
  std::vector<at::Tensor> held;
  for (const Bucket& bucket : flat.buckets()) {
    held.push_back(flat.layout().shards_gradients ? bucket.owned_gradients : bucket.gradients);
  }
  return held;
}

const at::Tensor& one_on(at::Device device) {
  static auto& ones = *new std::map<int, at::Tensor>;  // Never freed: CUDA may be gone by then.
  at::Tensor& one = ones[device.index()];
  if (!one.defined()) one = at::ones({1}, at::TensorOptions(at::kFloat).device(device));
  return one;
}

at::Tensor sum_of_squares(const at::Tensor& values) {
  if (!values.is_cpu()) return at::linalg_vector_norm(values).to(at::kDouble).square();
  return at::scalar_tensor(
      over_elements(values, [](auto* data, auto n) { return kernels::sum_of_squares(data, n); }),
      at::kDouble);
}

}  // namespace

bool all_finite(const at::Tensor& values) {
  return over_elements(values, [](auto* data, auto n) { return kernels::all_finite(data, n); });
}

bool are_safe_to_sum(const at::Tensor& values) {
  constexpr float kLimit = 1e30F;  // A job has at most a million ranks.
  return over_elements(values,
                       [&](auto* data, auto n) { return kernels::all_below(data, n, kLimit); });
}

void scale_gradients(const FlatParameters& flat, double factor) {
  for (const at::Tensor& gradients : held_gradients(flat)) gradients.mul_(factor);
}

void clamp_gradients(const FlatParameters& flat, double limit) {
  for (const at::Tensor& gradients : held_gradients(flat)) gradients.clamp_(-limit, limit);
}

void clip_gradient_norm(const FlatParameters& flat, double limit, Group& group) {
  const std::vector<at::Tensor> held = held_gradients(flat);
  const at::Tensor squares = at::zeros({}, held[0].options().dtype(at::kDouble));
  for (const at::Tensor& gradients : held) squares.add_(sum_of_squares(gradients));
  if (flat.layout().shards_gradients) group.all_reduce("gradient clipping", squares);
  const at::Tensor factor = squares.sqrt_().add_(1e-6).reciprocal_().mul_(limit).clamp_max_(1);
  if (factor.is_cpu() && factor.item<double>() == 1) return;
  for (const at::Tensor& gradients : held) gradients.mul_(factor);
}

void flag_non_finite_gradients(const FlatParameters& flat, const at::Tensor& flag) {
  const std::vector<at::Tensor> held = held_gradients(flat);
  if (flag.is_cpu()) {
    if (!std::ranges::all_of(held, all_finite)) flag.add_(1);
    return;
  }
  at::Tensor found = flag.to(at::kFloat);  // As a rule, the flag itself.
  at::_amp_foreach_non_finite_check_and_unscale_(held, found, one_on(flag.device()));
  if (!found.is_same(flag)) flag.copy_(found);
}

std::string name_non_finite_gradient(const FlatParameters& flat) {
  if (flat.layout().shards_gradients) return {};
  for (const FlatParameter& parameter : flat.parameters()) {
    if (!all_finite(parameter.gradient.cpu())) return parameter.name;
  }
  return {};
}

}  // namespace lockstep
