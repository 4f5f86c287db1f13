#include "train/step/batch_norm_layers.h"

#include <ATen/ops/batch_norm_compositeimplicitautograd_dispatch.h>
#include <ATen/ops/instance_norm_compositeimplicitautograd_dispatch.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>
#include <torch/nn/modules/batchnorm.h>

#include <mutex>
#include <string_view>
#include <utility>

#include "base/console.h"

namespace lockstep {
namespace {

using Maybe = std::optional<at::Tensor>;

thread_local BatchNormLayers* layers_in_training = nullptr;

/// Null unless `module` is one of torch::nn's batch norms.
torch::nn::BatchNormOptions* batch_norm_options(torch::nn::Module& module) {
  if (auto* const norm = module.as<torch::nn::BatchNorm1d>()) return &norm->options;
  if (auto* const norm = module.as<torch::nn::BatchNorm2d>()) return &norm->options;
  if (auto* const norm = module.as<torch::nn::BatchNorm3d>()) return &norm->options;
  return nullptr;
}

at::Tensor own_tensor(const torch::OrderedDict<std::string, at::Tensor>& tensors,
                      const std::string& name) {
  const at::Tensor* const found = tensors.find(name);
  return found == nullptr ? at::Tensor() : *found;
}

}  // namespace

struct BatchNormLayers::Operators {
  static at::Tensor batch_norm(const at::Tensor& input, const Maybe& weight, const Maybe& bias,
                               const Maybe& running_mean, const Maybe& running_var, bool training,
                               double momentum, double eps, bool cudnn_enabled) {
    BatchNormLayers* const self = layers_in_training;
    if (self != nullptr && !self->in_instance_norm_) {
      const at::Tensor none;
      const BatchNormCall call{input,
                               weight.value_or(none),
                               bias.value_or(none),
                               running_mean.value_or(none),
                               running_var.value_or(none),
                               momentum,
                               eps};
      // Without running statistics, batch norm uses the batch's in either mode.
      training = self->end_detour() || training || !call.tracks();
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

  /// A torch::nn layer in training mode first counts the batch, and then reads its mode again to
  /// check the input. From the count until the operator, it is put in eval mode: its detour.
  static std::unique_ptr<at::ObserverContext> begin_detour(const at::RecordFunction& call) {
    BatchNormLayers* const self = layers_in_training;
    if (self == nullptr || std::string_view(call.name()) != "aten::add_" ||
        c10::InferenceMode::is_enabled() || call.inputs().empty() || !call.inputs()[0].isTensor()) {
      return nullptr;
    }
    const auto found = self->tracked_.find(call.inputs()[0].unsafeToTensorImpl());
    if (found != self->tracked_.end() && found->second->is_training()) {
      self->end_detour();
      self->on_detour_ = found->second.get();
      self->on_detour_->eval();
    }
    return nullptr;
  }
};

BatchNormLayers::BatchNormLayers(const torch::nn::Module& model, SyncBatchNorm* sync, bool warns)
    : sync_(sync), warns_(warns), outer_(layers_in_training) {
  static std::once_flag once;
  std::call_once(once, Operators::install);
  std::int64_t number = 0;
  for (const auto& [name, module] : model.named_modules("", /*include_self=*/false).pairs()) {
    const auto buffers = module->named_buffers(/*recurse=*/false);
    const Layer layer{++number, name, own_tensor(buffers, "num_batches_tracked")};
    for (const at::Tensor& key : {own_tensor(buffers, "running_mean"),
                                  own_tensor(module->named_parameters(false), "weight")}) {
      if (key.defined()) layers_.emplace(key.unsafeGetTensorImpl(), layer);
    }
    torch::nn::BatchNormOptions* const options = batch_norm_options(*module);
    if (options == nullptr) continue;
    if (layer.batches_tracked.defined()) {
      tracked_.emplace(layer.batches_tracked.unsafeGetTensorImpl(), module);
    } else if (!options->track_running_stats() &&
               std::ranges::count(untracked_, module, &Untracked::module) == 0) {
      untracked_.push_back({module, options});
    }
  }
  layers_in_training = this;
}

BatchNormLayers::~BatchNormLayers() { layers_in_training = outer_; }

BatchNormLayers::SingleSample::SingleSample(BatchNormLayers& layers) : layers_(layers) {
  if (!layers.tracked_.empty()) {
    observer_ = at::addThreadLocalCallback(at::RecordFunctionCallback(Operators::begin_detour)
                                               .needsInputs(true)
                                               .scopes({at::RecordScope::FUNCTION}));
  }
  // Only in eval mode, and believing that it has statistics, does such a layer skip its check.
  for (const auto& [module, options] : layers.untracked_) {
    were_training_.push_back(module->is_training());
    module->eval();
    options->track_running_stats(true);
  }
}

BatchNormLayers::SingleSample::~SingleSample() {
  if (!layers_.tracked_.empty()) at::removeCallback(observer_);
  layers_.end_detour();
  for (std::size_t i = 0; i < were_training_.size(); ++i) {
    layers_.untracked_[i].module->train(were_training_[i]);
    layers_.untracked_[i].options->track_running_stats(false);
  }
}

bool BatchNormLayers::end_detour() {
  torch::nn::Module* const module = std::exchange(on_detour_, nullptr);
  if (module != nullptr) module->train();
  return module != nullptr;
}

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
