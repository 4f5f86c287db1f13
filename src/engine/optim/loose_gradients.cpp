#include "engine/optim/loose_gradients.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/view_as_real.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>

#include "engine/comm/group.h"
#include "engine/optim/gradient_exchange.h"

namespace lockstep {
namespace {

// Joined for one all-reduce, which saves round trips and costs this much memory.
constexpr std::int64_t kJoinedValues = std::int64_t{1} << 23U;

void sum_joined(const std::vector<at::Tensor>& reals, double scale, Group& group) {
  const bool is_wide = std::ranges::count(reals, at::kDouble, &at::Tensor::scalar_type) > 0;
  std::vector<at::Tensor> flat;
  for (const at::Tensor& one : reals)
    flat.push_back(one.flatten().to(is_wide ? at::kDouble : at::kFloat));
  const at::Tensor joined = at::cat(flat);
  group.all_reduce(kGradientExchange, joined);
  joined.mul_(scale);
  std::int64_t offset = 0;
  for (const at::Tensor& one : reals) {
    one.copy_(joined.narrow(0, offset, one.numel()).view(one.sizes()));
    offset += one.numel();
  }
}

}  // namespace

void sum_loose_gradients(const std::vector<at::Tensor>& parameters, double scale, Group& group) {
  const c10::NoGradGuard no_grad;
  if (group.size() == 1) {
    for (const at::Tensor& one : parameters) {
      if (scale != 1 && one.grad().defined()) one.mutable_grad().mul_(scale);
    }
    return;
  }
  std::vector<double> marks;  // For each: whether it has a gradient, and whether that is sparse.
  for (const at::Tensor& one : parameters) {
    marks.push_back(one.grad().defined() ? 1 : 0);
    marks.push_back(one.grad().defined() && one.grad().is_sparse() ? 1 : 0);
  }
  group.all_reduce(kGradientExchange,
                   at::from_blob(marks.data(), {std::ssize(marks)}, at::kDouble));

  std::vector<at::Tensor> waiting;
  std::int64_t values = 0;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (marks[2 * i] == 0) continue;
    at::Tensor& gradient = parameters[i].mutable_grad();
    gradient = gradient.defined() ? gradient.to_dense() : at::zeros_like(parameters[i]);
    waiting.push_back(gradient.is_complex() ? at::view_as_real(gradient) : gradient);
    values += gradient.numel();
    if (values < kJoinedValues) continue;
    sum_joined(std::exchange(waiting, {}), scale, group);
    values = 0;
  }
  if (!waiting.empty()) sum_joined(waiting, scale, group);
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (marks[2 * i + 1] > 0) parameters[i].mutable_grad() = parameters[i].grad().to_sparse(1);
  }
}

}  // namespace lockstep
