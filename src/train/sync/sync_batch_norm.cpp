#include "train/sync/sync_batch_norm.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/batch_norm_update_stats.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/custom_function.h>

#include "engine/comm/group.h"

namespace lockstep {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

constexpr std::int64_t kMostChannels = std::int64_t{1} << 28U;

at::Tensor widened(const at::Tensor& tensor) {
  return tensor.scalar_type() == at::kDouble ? tensor : tensor.to(at::kFloat);
}

/// Shaped to broadcast against `input`.
at::Tensor by_channel(const at::Tensor& values, const at::Tensor& input) {
  std::vector<std::int64_t> shape(input.dim(), 1);
  shape[1] = -1;
  return values.to(input.scalar_type()).view(shape);
}

at::Tensor sum_by_channel(const at::Tensor& values) {
  std::vector<std::int64_t> others{0};
  for (std::int64_t dim = 2; dim < values.dim(); ++dim) others.push_back(dim);
  return values.sum(others);
}

}  // namespace

/// (input - mean) / deviation, where those two are functions of all ranks' inputs.
struct SyncBatchNorm::Standardize : torch::autograd::Function<Standardize> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& input,
                            const at::Tensor& mean, const at::Tensor& inverse_deviation,
                            const SyncBatchNorm* sync, Sum sum) {
    at::Tensor normalised = (input - mean).mul_(inverse_deviation);
    context->save_for_backward({normalised, inverse_deviation});
    context->saved_data["sync"] = sync->link_.save();
    context->saved_data["count"] = sum.count;
    context->saved_data["is_filler"] = sync->is_filler_;
    context->saved_data["operation"] = sum.operation;
    return normalised;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const at::Tensor& normalised = saved[0];
    const at::Tensor& gradient = gradients[0];
    const at::Tensor means =
        at::stack({sum_by_channel(gradient), sum_by_channel(gradient * normalised)})
            .to(at::kDouble);
    // Exactly the ranks that shared the forward pass name this subject.
    GraphLink<SyncBatchNorm>::owner_of(context->saved_data["sync"])
        .sum_over_ranks(-context->saved_data["operation"].toInt(), means, 0);
    means.div_(context->saved_data["count"].toInt());
    // A filler's samples had no part in the statistics.
    if (context->saved_data["is_filler"].toBool()) means.zero_();
    const at::Tensor centred = gradient - by_channel(means[0], gradient);
    variable_list of_arguments(5);
    of_arguments[0] =
        centred.addcmul_(normalised, by_channel(means[1], gradient), -1).mul_(saved[1]);
    return of_arguments;
  }
};

SyncBatchNorm::SyncBatchNorm(Group& group, CollectiveScheduler& collective_scheduler,
                             c10::Device device)
    : group_(group), collective_scheduler_(collective_scheduler), device_(device) {
  collective_scheduler.offer(
      CollectiveScheduler::kBatchNorm,
      [this](const CollectiveScheduler::Operation& operation) { serve(operation); });
}

SyncBatchNorm::~SyncBatchNorm() {
  collective_scheduler_.offer(CollectiveScheduler::kBatchNorm, {});
}

std::optional<at::Tensor> SyncBatchNorm::normalize(std::int64_t layer, const BatchNormCall& call) {
  const at::Tensor x = widened(call.input);
  const auto [own_mean, own_variance] = at::batch_norm_update_stats(x.detach(), {}, {}, 0);
  const at::Tensor first = own_mean.to(at::kDouble);
  const std::int64_t own_count = is_filler_ ? 0 : x.numel() / x.size(1);
  const at::Tensor moments = at::stack({first, first.square().add_(own_variance)}).mul_(own_count);
  const Sum sum = sum_over_ranks(layer * kMostChannels + x.size(1), moments, own_count);
  if (sum.count == 1 && call.tracks()) return std::nullopt;

  const at::Tensor mean = moments[0] / sum.count;
  const at::Tensor variance = (moments[1] / sum.count - mean.square()).clamp_min_(0);
  if (call.tracks()) {
    const double unbiasing = static_cast<double>(sum.count) / static_cast<double>(sum.count - 1);
    call.running_mean.mul_(1 - call.momentum).add_(mean, call.momentum);
    call.running_var.mul_(1 - call.momentum).add_(variance, call.momentum * unbiasing);
  }
  at::Tensor y = Standardize::apply(x, by_channel(mean, x),
                                    by_channel((variance + call.eps).rsqrt_(), x), this, sum);
  // The backward pass needs `y` as it is, and callers may change the result in place.
  y = call.weight.defined() ? y * by_channel(call.weight, x) : y.clone();
  if (call.bias.defined()) y.add_(by_channel(call.bias, x));
  return y.to(call.input.scalar_type());
}

SyncBatchNorm::Sum SyncBatchNorm::sum_over_ranks(std::int64_t subject, const at::Tensor& values,
                                                 std::int64_t count) {
  values_ = values;
  collective_scheduler_.ask(CollectiveScheduler::kBatchNorm, subject, {count, values.numel()});
  return sum_;
}

void SyncBatchNorm::serve(const CollectiveScheduler::Operation& operation) {
  sum_ = {.operation = operation.number};
  std::int64_t size = 0;
  for (const auto& amounts : operation.askers) {
    if (!amounts) continue;
    sum_.count += (*amounts)[0];
    size = (*amounts)[1];
  }
  const bool asked = operation.askers[group_.rank()].has_value();
  const auto options = at::TensorOptions(at::kDouble).device(device_);
  group_.all_reduce("--sync-batchnorm", asked ? values_ : at::zeros({size}, options));
}

}  // namespace lockstep
