#pragma once
#include <ATen/core/Tensor.h>

#include <vector>

#include "engine/comm/collective_scheduler.h"
#include "train/sync/graph_link.h"

namespace lockstep {

/// Module::gather_batch under dp and ddp2: joins the rows of a node's ranks, differentiably.
class BatchGather {
 public:
  BatchGather(Group& group, CollectiveScheduler& collective_scheduler, c10::Device device);
  BatchGather(const BatchGather&) = delete;
  BatchGather& operator=(const BatchGather&) = delete;
  ~BatchGather();

  /// The rows of all ranks of this node that have a micro-batch in this round, in rank order.
  [[nodiscard]] at::Tensor operator()(const at::Tensor& rows);

 private:
  struct Joined;
  void serve(const CollectiveScheduler::Operation& operation);

  Group& group_;
  CollectiveScheduler& collective_scheduler_;
  c10::Device device_;
  // This rank's request. It sends one tensor to each rank, and gets one from each that asked too.
  std::vector<at::Tensor> outgoing_;
  std::vector<at::Tensor> incoming_;
  std::int64_t last_operation_ = 0;
  GraphLink<BatchGather> link_{*this};
};

}  // namespace lockstep
