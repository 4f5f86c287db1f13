#pragma once
#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "train/step/sync_batch_norm.h"

namespace torch::nn {
class Module;
struct BatchNormOptions;
}  // namespace torch::nn

namespace lockstep {

/// While it lives, decides how each call of batch norm in training mode on this thread is computed:
/// over all ranks if there is a `sync`, and with the running statistics if there is only one value
/// a channel, which has no variance. A module's members cannot be swapped, so this stands in for
/// the operator, which calls from C++ and TorchScript both reach.
class BatchNormLayers {
 public:
  /// `sync` may be null. With `warns`, the first layer that falls back on its running statistics is
  /// named.
  BatchNormLayers(const torch::nn::Module& model, SyncBatchNorm* sync, bool warns);
  BatchNormLayers(const BatchNormLayers&) = delete;
  BatchNormLayers& operator=(const BatchNormLayers&) = delete;
  ~BatchNormLayers();

  /// For the forward pass of a single sample. A torch::nn layer in training mode throws on one
  /// value a channel before it calls the operator; while this lives, it does call it. The program
  /// still sees and sets the modes of layers with running statistics as usual.
  class SingleSample {
   public:
    explicit SingleSample(BatchNormLayers& layers);
    SingleSample(const SingleSample&) = delete;
    SingleSample& operator=(const SingleSample&) = delete;
    ~SingleSample();

   private:
    BatchNormLayers& layers_;
    at::CallbackHandle observer_ = 0;
    std::vector<bool> were_training_;  // Of the layers without running statistics.
  };

 private:
  struct Operators;
  struct Layer {
    std::int64_t number = 0;  // The same on all ranks.
    std::string name;
    at::Tensor batches_tracked;  // Undefined if it has no such buffer.
  };
  struct Untracked {
    std::shared_ptr<torch::nn::Module> module;
    torch::nn::BatchNormOptions* options;
  };

  [[nodiscard]] const Layer& layer_of(const BatchNormCall& call) const;
  [[nodiscard]] at::Tensor train(const BatchNormCall& call, bool cudnn_enabled);
  /// Puts the layer that is on its way to the operator, if any, back in training mode.
  bool end_detour();

  SyncBatchNorm* sync_;
  bool warns_;
  BatchNormLayers* outer_;
  // By the TensorImpl of the running mean or the weight.
  std::map<const void*, Layer> layers_;
  // torch::nn layers, by the TensorImpl of num_batches_tracked.
  std::map<const void*, std::shared_ptr<torch::nn::Module>> tracked_;
  std::vector<Untracked> untracked_;
  torch::nn::Module* on_detour_ = nullptr;
  bool in_instance_norm_ = false;
};

}  // namespace lockstep
