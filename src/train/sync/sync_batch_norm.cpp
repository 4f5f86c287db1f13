#include "train/sync/sync_batch_norm.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/custom_function.h>

#include <numeric>

#include "engine/comm/group.h"

namespace lockstep {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

constexpr std::int64_t kMostChannels = std::int64_t{1} << 28U;

/// In one of the layouts that a GPU's kernels take.
at::Tensor dense(const at::Tensor& tensor) {
  return tensor.contiguous(tensor.suggest_memory_format());
}

std::optional<at::Tensor> if_defined(const at::Tensor& tensor) {
  return tensor.defined() ? std::optional(tensor) : std::nullopt;
}

}  // namespace

/// Batch norm with moments that are functions of all ranks' inputs.
struct SyncBatchNorm::Normalize : torch::autograd::Function<Normalize> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& /*input*/,
                            const std::optional<at::Tensor>& /*weight*/,
                            const std::optional<at::Tensor>& /*bias*/, const BatchNormCall& call,
                            const batch_norm::Moments& moments, const SyncBatchNorm* sync,
                            const Sum& sum) {
    context->save_for_backward({call.input, call.weight, moments.mean, moments.inverse_deviation});
    context->saved_data["sync"] = sync->link_.save();
    context->saved_data["counts"] = sum.counts;
    context->saved_data["has_bias"] = call.bias.defined();
    context->saved_data["is_filler"] = sync->is_filler_;
    context->saved_data["operation"] = sum.operation;
    return batch_norm::normalize(call, moments);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const BatchNormCall call{.input = saved[0], .weight = saved[1]};
    const batch_norm::Moments moments{saved[2], saved[3]};
    const at::Tensor gradient = dense(gradients[0]);
    const batch_norm::GradientSums own = batch_norm::sum_gradient(gradient, call, moments);
    variable_list of_arguments(7);
    if (call.weight.defined()) of_arguments[1] = own.of_weight;
    if (context->saved_data["has_bias"].toBool()) of_arguments[2] = own.plain;
    if (!context->needs_input_grad(0)) return of_arguments;

    const at::Tensor sums = at::stack({own.plain, own.by_deviation});
    // Exactly the ranks that shared the forward pass name this subject.
    GraphLink<SyncBatchNorm>::owner_of(context->saved_data["sync"])
        .sum_over_ranks(-context->saved_data["operation"].toInt(), sums, 0);
    // A filler's samples had no part in the statistics.
    if (context->saved_data["is_filler"].toBool()) sums.zero_();
    of_arguments[0] = batch_norm::input_gradient(gradient, call, moments, {sums[0], sums[1]},
                                                 context->saved_data["counts"].toIntVector());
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

std::optional<at::Tensor> SyncBatchNorm::normalize(std::int64_t layer, BatchNormCall call) {
  const at::Tensor& input = call.input = dense(call.input);
  const std::int64_t channels = input.size(1);
  const batch_norm::Moments own = batch_norm::moments_of(input.detach(), call.eps);
  // A row for each rank, so that the sum loses nothing.
  at::Tensor rows = at::zeros({group_.size(), 2 * channels}, own.mean.options());
  at::Tensor mine = rows[group_.rank()];
  at::cat_out(mine, {own.mean, own.inverse_deviation});
  const std::int64_t own_count = input.numel() / channels;
  Sum sum = sum_over_ranks(layer * kMostChannels + channels, rows, is_filler_ ? 0 : own_count);
  const std::int64_t total = std::reduce(sum.counts.begin(), sum.counts.end());
  if (total <= 1 && call.tracks()) return std::nullopt;
  if (total == 0) sum.counts[group_.rank()] = own_count;  // Only fillers came this way.

  if (std::ranges::count(sum.counts, 0) > 0) {
    std::vector<at::Tensor> present;
    for (int rank = 0; rank < group_.size(); ++rank) {
      if (sum.counts[rank] > 0) present.push_back(rows[rank]);
    }
    rows = at::stack(present);
    std::erase(sum.counts, 0);
  }
  const std::vector<at::Tensor> halves = rows.split(channels, 1);
  const batch_norm::Moments moments = batch_norm::merge({halves[0], halves[1]}, sum.counts, call);
  return Normalize::apply(input, if_defined(call.weight), if_defined(call.bias), call, moments,
                          this, sum);
}

SyncBatchNorm::Sum SyncBatchNorm::sum_over_ranks(std::int64_t subject, const at::Tensor& values,
                                                 std::int64_t count) {
  values_ = values;
  const std::int64_t sign = values.scalar_type() == at::kDouble ? -1 : 1;
  collective_scheduler_.ask(CollectiveScheduler::kBatchNorm, subject,
                            {count, sign * values.numel()});
  return sum_;
}

void SyncBatchNorm::serve(const CollectiveScheduler::Operation& operation) {
  sum_ = {.operation = operation.number};
  std::int64_t size = 0;  // Negative for float64.
  for (const auto& amounts : operation.askers) {
    sum_.counts.push_back(amounts ? (*amounts)[0] : 0);
    if (amounts) size = (*amounts)[1];
  }
  const bool asked = operation.askers[group_.rank()].has_value();
  const auto options = at::TensorOptions(size < 0 ? at::kDouble : at::kFloat).device(device_);
  group_.all_reduce("--sync-batchnorm",
                    asked ? values_.view(-1) : at::zeros({std::abs(size)}, options));
}

}  // namespace lockstep
