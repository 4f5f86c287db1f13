#pragma once
#include <ATen/core/Tensor.h>

#include <map>
#include <string>

#include "train/sync/sync_batch_norm.h"

namespace lockstep {

class Model;

/// While it lives, decides how each call of batch norm in training mode on this thread is computed:
/// over all ranks if there is a `sync`, and with the running statistics if there is only one value
/// a channel, which has no variance. A module's members cannot be swapped, so this stands in for
/// the operator, which calls from C++ and TorchScript both reach.
class BatchNormLayers {
 public:
  /// `sync` may be null. With `warns`, the first layer that falls back on its running statistics is
  /// named.
  BatchNormLayers(Model& model, SyncBatchNorm* sync, bool warns);
  BatchNormLayers(const BatchNormLayers&) = delete;
  BatchNormLayers& operator=(const BatchNormLayers&) = delete;
  ~BatchNormLayers();

  /// While it is not, LibTorch computes as ever.
  void set_active(bool active) { is_active_ = active; }

 private:
  struct Operators;
  struct Layer {
    std::int64_t number = 0;  // The same on all ranks.
    std::string name;
    at::Tensor batches_tracked;  // Undefined if it has no such buffer.
  };

  [[nodiscard]] const Layer& layer_of(const BatchNormCall& call) const;
  [[nodiscard]] at::Tensor train(const BatchNormCall& call, bool cudnn_enabled);

  Model& model_;
  SyncBatchNorm* sync_;
  bool warns_;
  bool is_active_ = true;
  BatchNormLayers* outer_;
  // By the TensorImpl of the running mean or the weight.
  std::map<const void*, Layer> layers_;
  bool in_instance_norm_ = false;
};

}  // namespace lockstep
