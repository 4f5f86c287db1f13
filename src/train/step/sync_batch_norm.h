#pragma once
#include <ATen/core/Tensor.h>

#include <map>
#include <memory>

#include "engine/comm/collective_scheduler.h"

namespace torch {
class Library;
}

namespace lockstep {

/// While it lives, batch norm in training mode takes its statistics over the micro-batches of all
/// ranks. A module's members cannot be swapped, so it stands in for the operator, which calls from
/// C++ and TorchScript both reach.
class SyncBatchNorm {
 public:
  SyncBatchNorm(Group& group, CollectiveScheduler& collective_scheduler, c10::Device device);
  SyncBatchNorm(const SyncBatchNorm&) = delete;
  SyncBatchNorm& operator=(const SyncBatchNorm&) = delete;
  ~SyncBatchNorm();

  /// Layers that were put in eval mode only because this rank has a lone sample. With the other
  /// ranks' samples, they train all the same. From each running mean to its count of batches.
  std::map<const void*, at::Tensor> forced_to_eval;

 private:
  struct Kernels;
  /// Sums `values` over the ranks that ask, and returns the sum of their `count`s.
  std::int64_t sum_over_ranks(const at::Tensor& values, std::int64_t count);

  CollectiveScheduler& collective_scheduler_;
  at::Tensor values_;
  std::int64_t total_count_ = 0;
  std::unique_ptr<torch::Library> registration_;
};

}  // namespace lockstep
