#include "train/step/sync_batch_norm.h"

#include <ATen/ATen.h>
#include <ATen/ops/batch_norm_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/instance_norm_compositeimplicitautograd_dispatch.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "engine/comm/group.h"

namespace lockstep {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using Maybe = std::optional<at::Tensor>;

SyncBatchNorm* the_sync = nullptr;
thread_local bool in_instance_norm = false;  // Which is made of a batch norm over one sample.

bool is_given(const Maybe& tensor) { return tensor && tensor->defined(); }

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

struct SyncBatchNorm::Kernels : torch::autograd::Function<Kernels> {
  /// (input - mean) / deviation, where those two are functions of all ranks' inputs.
  static at::Tensor forward(AutogradContext* context, const at::Tensor& input,
                            const at::Tensor& mean, const at::Tensor& inverse_deviation,
                            std::int64_t count) {
    at::Tensor normalised = (input - mean).mul_(inverse_deviation);
    context->save_for_backward({normalised, inverse_deviation});
    context->saved_data["count"] = count;
    return normalised;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const at::Tensor& normalised = saved[0];
    const at::Tensor& gradient = gradients[0];
    const at::Tensor means =
        at::stack({sum_by_channel(gradient), sum_by_channel(gradient * normalised)})
            .to(at::kDouble);
    the_sync->sum_over_ranks(means, 0);
    means.div_(context->saved_data["count"].toInt());
    const at::Tensor centred = gradient - by_channel(means[0], gradient);
    return {centred.addcmul_(normalised, by_channel(means[1], gradient), -1).mul_(saved[1]),
            {},
            {},
            {}};
  }

  static at::Tensor batch_norm(const at::Tensor& input, const Maybe& weight, const Maybe& bias,
                               const Maybe& running_mean, const Maybe& running_var, bool training,
                               double momentum, double eps, bool cudnn_enabled) {
    const auto unsynchronised = [&](bool as_training) {
      return at::compositeimplicitautograd::batch_norm(input, weight, bias, running_mean,
                                                       running_var, as_training, momentum, eps,
                                                       cudnn_enabled);
    };
    const bool tracks = is_given(running_mean) && is_given(running_var);
    const bool trains =
        training ||
        (tracks && the_sync->forced_to_eval.contains(running_mean->unsafeGetTensorImpl()));
    if (!trains || in_instance_norm || !the_sync->collective_scheduler_.in_round() ||
        input.numel() == 0) {
      return unsynchronised(training);
    }

    const at::Tensor x = widened(input);
    const auto [own_mean, own_variance] = at::batch_norm_update_stats(x.detach(), {}, {}, 0);
    const at::Tensor first = own_mean.to(at::kDouble);
    const std::int64_t own_count = x.numel() / x.size(1);
    const at::Tensor moments =
        at::stack({first, first.square().add_(own_variance)}).mul_(own_count);
    const std::int64_t count = the_sync->sum_over_ranks(moments, own_count);
    if (count == 1 && tracks) return unsynchronised(false);

    if (!training) the_sync->forced_to_eval.at(running_mean->unsafeGetTensorImpl()).add_(1);

    const at::Tensor mean = moments[0] / count;
    const at::Tensor variance = (moments[1] / count - mean.square()).clamp_min_(0);
    if (tracks) {
      const double unbiasing = static_cast<double>(count) / static_cast<double>(count - 1);
      running_mean->mul_(1 - momentum).add_(mean, momentum);
      running_var->mul_(1 - momentum).add_(variance, momentum * unbiasing);
    }
    at::Tensor y = apply(x, by_channel(mean, x), by_channel((variance + eps).rsqrt_(), x), count);
    y = is_given(weight) ? y * by_channel(*weight, x) : y.clone();  // Callers write into it.
    if (is_given(bias)) y.add_(by_channel(*bias, x));
    return y.to(input.scalar_type());
  }

  static at::Tensor instance_norm(const at::Tensor& input, const Maybe& weight, const Maybe& bias,
                                  const Maybe& running_mean, const Maybe& running_var,
                                  bool use_input_stats, double momentum, double eps,
                                  bool cudnn_enabled) {
    in_instance_norm = true;
    const auto reset = c10::make_scope_exit([] { in_instance_norm = false; });
    return at::compositeimplicitautograd::instance_norm(input, weight, bias, running_mean,
                                                        running_var, use_input_stats, momentum, eps,
                                                        cudnn_enabled);
  }
};

SyncBatchNorm::SyncBatchNorm(Group& group, CollectiveScheduler& collective_scheduler,
                             c10::Device device)
    : collective_scheduler_(collective_scheduler),
      registration_(std::make_unique<torch::Library>(
          torch::Library::IMPL, "aten",
          device.is_cpu() ? c10::DispatchKey::AutogradCPU : c10::DispatchKey::AutogradCUDA,
          __FILE__, __LINE__)) {
  the_sync = this;
  registration_->impl("batch_norm", TORCH_FN(Kernels::batch_norm));
  registration_->impl("instance_norm", TORCH_FN(Kernels::instance_norm));
  collective_scheduler.offer(
      CollectiveScheduler::kBatchNorm,
      [this, &group, device](const CollectiveScheduler::Operation& operation) {
        const bool asked = operation.askers[group.rank()].has_value();
        const auto options = at::TensorOptions(at::kDouble).device(device);
        group.all_reduce("--sync-batchnorm",
                         asked ? values_ : at::zeros({operation.subject}, options));
        total_count_ = 0;
        for (const auto& amounts : operation.askers) total_count_ += amounts ? (*amounts)[0] : 0;
      });
}

SyncBatchNorm::~SyncBatchNorm() {
  collective_scheduler_.offer(CollectiveScheduler::kBatchNorm, {});
}

std::int64_t SyncBatchNorm::sum_over_ranks(const at::Tensor& values, std::int64_t count) {
  values_ = values;
  collective_scheduler_.ask(CollectiveScheduler::kBatchNorm, values.numel(), {count});
  return total_count_;
}

}  // namespace lockstep
