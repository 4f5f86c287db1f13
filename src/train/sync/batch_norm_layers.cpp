#include "train/sync/batch_norm_layers.h"

#include <ATen/ops/batch_norm_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/instance_norm_compositeimplicitautograd_dispatch.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <mutex>
#include <utility>

#include "base/console.h"
#include "train/model.h"

namespace lockstep {
namespace {

using Maybe = std::optional<at::Tensor>;

thread_local BatchNormLayers* layers_in_training = nullptr;

}  // namespace

struct BatchNormLayers::Operators {
  static at::Tensor batch_norm(const at::Tensor& input, const Maybe& weight, const Maybe& bias,
                               const Maybe& running_mean, const Maybe& running_var, bool training,
                               double momentum, double eps, bool cudnn_enabled) {
    BatchNormLayers* const self = layers_in_training;
    if (self != nullptr && self->is_active_ && !self->in_instance_norm_) {
      const at::Tensor none;
      const BatchNormCall call{input,
                               weight.value_or(none),
                               bias.value_or(none),
                               running_mean.value_or(none),
                               running_var.value_or(none),
                               momentum,
                               eps};
      // Without running statistics, batch norm uses the batch's in either mode.
      training = self->model_.end_forced_eval() || training || !call.tracks();
      if (training && input.dim() >= 2 && input.numel() > 0)
        return self->train(call, cudnn_enabled);
    }
    return at::compositeimplicitautograd::batch_norm(input, weight, bias, running_mean, running_var,
                                                     training, momentum, eps, cudnn_enabled);
  }

  /// LibTorch computes this with a batch norm, which must be left as it is.
  static at::Tensor instance_norm(const at::Tensor& input, const Maybe& weight, const Maybe& bias,
                                  const Maybe& running_mean, const Maybe& running_var,
                                  bool use_input_stats, double momentum, double eps,
                                  bool cudnn_enabled) {
    BatchNormLayers* const self = layers_in_training;
    if (self != nullptr) self->in_instance_norm_ = true;
    const auto reset = c10::make_scope_exit([self] {
      if (self != nullptr) self->in_instance_norm_ = false;
    });
    return at::compositeimplicitautograd::instance_norm(input, weight, bias, running_mean,
                                                        running_var, use_input_stats, momentum, eps,
                                                        cudnn_enabled);
  }

  static void install() {
    for (const auto key : {c10::DispatchKey::AutogradCPU, c10::DispatchKey::AutogradCUDA}) {
      // Never destroyed, since other threads may still be computing while the process exits.
      auto& library = *new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
      library.impl("batch_norm", TORCH_FN(batch_norm));
      library.impl("instance_norm", TORCH_FN(instance_norm));
    }
  }
};

BatchNormLayers::BatchNormLayers(Model& model, SyncBatchNorm* sync, bool warns)
    : model_(model), sync_(sync), warns_(warns), outer_(layers_in_training) {
  static std::once_flag once;
  std::call_once(once, Operators::install);
  std::int64_t number = 0;
  for (const NormLayer& found : model.norm_layers()) {
    const Layer layer{++number, found.name, found.batches_tracked};
    for (const at::Tensor& key : {found.running_mean, found.weight}) {
      if (key.defined()) layers_.emplace(key.unsafeGetTensorImpl(), layer);
    }
  }
  layers_in_training = this;
}

BatchNormLayers::~BatchNormLayers() { layers_in_training = outer_; }

const BatchNormLayers::Layer& BatchNormLayers::layer_of(const BatchNormCall& call) const {
  static const Layer unregistered{.name = "a layer"};
  const at::Tensor& key = call.tracks() ? call.running_mean : call.weight;
  const auto found = layers_.find(key.unsafeGetTensorImpl());
  return found == layers_.end() ? unregistered : found->second;
}

at::Tensor BatchNormLayers::train(const BatchNormCall& call, bool cudnn_enabled) {
  const auto on_this_rank = [&](bool training) {
    return at::compositeimplicitautograd::batch_norm(call.input, call.weight, call.bias,
                                                     call.running_mean, call.running_var, training,
                                                     call.momentum, call.eps, cudnn_enabled);
  };
  const Layer& layer = layer_of(call);
  if (sync_ != nullptr && sync_->is_available()) {
    if (auto output = sync_->normalize(layer.number, call)) return *std::move(output);
  } else if (call.input.numel() > call.input.size(1) || !call.tracks()) {
    return on_this_rank(true);
  }
  if (std::exchange(warns_, false)) {
    console::warn("batch norm in " + layer.name +
                  " gets one value a channel from a micro-batch of one sample, so it learns no "
                  "statistics; use a larger batch, fewer ranks or --sync-batchnorm");
  }
  if (layer.batches_tracked.defined()) layer.batches_tracked.sub_(1);  // It has counted this batch.
  return on_this_rank(false);
}

}  // namespace lockstep
