#include "train/api/single_sample_norms.h"

#include <c10/core/InferenceMode.h>
#include <torch/nn/modules/batchnorm.h>

#include <algorithm>
#include <string_view>
#include <utility>

namespace lockstep {
namespace {

thread_local SingleSampleNorms* norms_in_scope = nullptr;  // LibTorch's callbacks capture nothing.

/// Null unless `module` is one of torch::nn's batch norms.
torch::nn::BatchNormOptions* batch_norm_options(torch::nn::Module& module) {
  if (auto* const norm = module.as<torch::nn::BatchNorm1d>()) return &norm->options;
  if (auto* const norm = module.as<torch::nn::BatchNorm2d>()) return &norm->options;
  if (auto* const norm = module.as<torch::nn::BatchNorm3d>()) return &norm->options;
  return nullptr;
}

}  // namespace

SingleSampleNorms::SingleSampleNorms(const torch::nn::Module& module) {
  for (const auto& layer : module.modules(/*include_self=*/false)) {
    torch::nn::BatchNormOptions* const options = batch_norm_options(*layer);
    if (options == nullptr) continue;
    const auto buffers = layer->named_buffers(/*recurse=*/false);
    if (const at::Tensor* const count = buffers.find("num_batches_tracked")) {
      tracked_.emplace(count->unsafeGetTensorImpl(), layer);
    } else if (!options->track_running_stats() &&
               std::ranges::count(untracked_, layer, &Untracked::module) == 0) {
      untracked_.push_back({layer, options});
    }
  }
}

// A layer in training mode first counts the batch, and then reads its mode again to check the
// input. From the count until the operator, it is put in eval mode.
std::unique_ptr<at::ObserverContext> SingleSampleNorms::force_eval(const at::RecordFunction& call) {
  SingleSampleNorms* const self = norms_in_scope;
  if (self == nullptr || std::string_view(call.name()) != "aten::add_" ||
      c10::InferenceMode::is_enabled() || call.inputs().empty() || !call.inputs()[0].isTensor()) {
    return nullptr;
  }
  const auto found = self->tracked_.find(call.inputs()[0].unsafeToTensorImpl());
  if (found != self->tracked_.end() && found->second->is_training()) {
    self->end_forced_eval();
    self->forced_to_eval_ = found->second.get();
    self->forced_to_eval_->eval();
  }
  return nullptr;
}

bool SingleSampleNorms::end_forced_eval() {
  torch::nn::Module* const layer = std::exchange(forced_to_eval_, nullptr);
  if (layer != nullptr) layer->train();
  return layer != nullptr;
}

SingleSampleNorms::Scope::Scope(SingleSampleNorms& norms) : norms_(norms) {
  norms_in_scope = &norms;
  if (!norms.tracked_.empty()) {
    observer_ = at::addThreadLocalCallback(at::RecordFunctionCallback(force_eval)
                                               .needsInputs(true)
                                               .scopes({at::RecordScope::FUNCTION}));
  }
  // Only in eval mode, and believing that it has statistics, does such a layer skip its check.
  for (const auto& [layer, options] : norms.untracked_) {
    were_training_.push_back(layer->is_training());
    layer->eval();
    options->track_running_stats(true);
  }
}

SingleSampleNorms::Scope::~Scope() {
  if (!norms_.tracked_.empty()) at::removeCallback(observer_);
  norms_.end_forced_eval();
  for (std::size_t i = 0; i < were_training_.size(); ++i) {
    norms_.untracked_[i].module->train(were_training_[i]);
    norms_.untracked_[i].options->track_running_stats(false);
  }
  norms_in_scope = nullptr;
}

}  // namespace lockstep
