#pragma once
#include <ATen/core/Tensor.h>

#include <optional>

#include "engine/comm/collective_scheduler.h"
#include "train/sync/batch_norm_math.h"
#include "train/sync/graph_link.h"

namespace lockstep {

/// Batch norm whose statistics are those of all ranks' micro-batches in the same round.
class SyncBatchNorm {
 public:
  SyncBatchNorm(Group& group, CollectiveScheduler& collective_scheduler, c10::Device device);
  SyncBatchNorm(const SyncBatchNorm&) = delete;
  SyncBatchNorm& operator=(const SyncBatchNorm&) = delete;
  ~SyncBatchNorm();

  /// Whether this rank is in a micro-batch, and so can reach the others.
  [[nodiscard]] bool is_available() const { return collective_scheduler_.in_round(); }

  /// A filler's samples are left out of the statistics.
  void set_filler(bool is_filler) { is_filler_ = is_filler; }

  /// Normalises together with the ranks that name the same `layer`. Gives nothing, and changes
  /// nothing, if they have one value a channel between them and `call` has running statistics.
  [[nodiscard]] std::optional<at::Tensor> normalize(std::int64_t layer, BatchNormCall call);

 private:
  struct Normalize;
  struct Sum {
    std::vector<std::int64_t> counts;  ///< By rank; 0 for one that took no part.
    std::int64_t operation = 0;
  };
  /// Sums `values` in place, and lists each `count`, over the ranks that name the same `subject`.
  Sum sum_over_ranks(std::int64_t subject, const at::Tensor& values, std::int64_t count);
  void serve(const CollectiveScheduler::Operation& operation);

  Group& group_;
  CollectiveScheduler& collective_scheduler_;
  c10::Device device_;
  bool is_filler_ = false;
  at::Tensor values_;  // This rank's request.
  Sum sum_;            // The answer to it.
  GraphLink<SyncBatchNorm> link_{*this};
};

}  // namespace lockstep
