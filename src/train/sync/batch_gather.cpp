#include "train/sync/batch_gather.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <lockstep/error.h>
#include <torch/csrc/autograd/custom_function.h>

#include "engine/comm/group.h"

namespace lockstep {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

constexpr std::int64_t kForward = 0;  // A backward pass's subject is its forward pass's operation.

std::int64_t row_bytes(const at::Tensor& rows) {
  return static_cast<std::int64_t>(rows.nbytes()) / std::max<std::int64_t>(rows.size(0), 1);
}

}  // namespace

struct BatchGather::Joined : torch::autograd::Function<Joined> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& rows, BatchGather* gather) {
    BatchGather& self = *gather;
    self.outgoing_.assign(self.group_.size(), rows.contiguous());
    self.collective_scheduler_.ask(CollectiveScheduler::kGatherBatch, kForward,
                                   {rows.size(0), row_bytes(rows)});
    std::vector<std::int64_t> counts;
    for (const at::Tensor& part : self.incoming_) counts.push_back(part.size(0));
    context->saved_data["counts"] = counts;
    context->saved_data["gather"] = self.link_.save();
    context->saved_data["operation"] = self.last_operation_;
    self.outgoing_.clear();
    return at::cat(std::exchange(self.incoming_, {}));
  }

  /// Every rank's loss depends on every rank's rows, so each row gets the sum of their gradients.
  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    BatchGather& self = GraphLink<BatchGather>::owner_of(context->saved_data["gather"]);
    self.outgoing_ =
        gradients[0].contiguous().split_with_sizes(context->saved_data["counts"].toIntVector());
    const at::Tensor own = self.outgoing_[self.group_.rank()];
    self.collective_scheduler_.ask(CollectiveScheduler::kGatherBatch,
                                   context->saved_data["operation"].toInt());
    at::Tensor sum = own.new_zeros(own.sizes());
    for (const at::Tensor& part : std::exchange(self.incoming_, {})) {
      if (part.size(0) > 0) sum.add_(part);
    }
    self.outgoing_.clear();
    return {sum, {}};
  }
};

BatchGather::BatchGather(Group& group, CollectiveScheduler& collective_scheduler,
                         c10::Device device)
    : group_(group), collective_scheduler_(collective_scheduler), device_(device) {
  collective_scheduler.offer(
      CollectiveScheduler::kGatherBatch,
      [this](const CollectiveScheduler::Operation& operation) { serve(operation); });
}

BatchGather::~BatchGather() { collective_scheduler_.offer(CollectiveScheduler::kGatherBatch, {}); }

at::Tensor BatchGather::operator()(const at::Tensor& rows) {
  if (!collective_scheduler_.in_round() || !rows.defined() || rows.dim() == 0 ||
      rows.device() != device_) {
    throw Error("gather_batch was called outside a step, or with no rows on the Trainer's device",
                "call it in a step, with one row for each sample");
  }
  return Joined::apply(rows, this);
}

void BatchGather::serve(const CollectiveScheduler::Operation& operation) {
  const int me = group_.rank();
  const auto& members = group_.link().members();
  const auto& mine = operation.askers[me];
  const at::Tensor nothing = at::empty({0}, device_);
  std::vector<at::Tensor> sends(group_.size(), nothing);
  std::vector<at::Tensor> receives(group_.size(), nothing);
  for (int peer = 0; mine && peer < group_.size(); ++peer) {
    const auto& theirs = operation.askers[peer];
    const bool takes_part = theirs && members[peer].node == members[me].node;
    std::vector<std::int64_t> shape = outgoing_[me].sizes().vec();
    if (operation.subject == kForward && takes_part) {
      if ((*theirs)[1] != (*mine)[1]) {
        throw Error(c10::str("gather_batch was given rows of ", (*mine)[1], " bytes here, and of ",
                             (*theirs)[1], " on rank ", peer),
                    "pad them to one shape, and make the same calls on all ranks");
      }
      shape[0] = (*theirs)[0];
    }
    if (!takes_part) shape[0] = 0;
    if (takes_part) sends[peer] = outgoing_[peer];
    receives[peer] = peer == me ? outgoing_[me] : outgoing_[me].new_empty(shape);
  }
  group_.all_to_all("gather_batch", sends, receives);
  if (!mine) return;
  incoming_ = std::move(receives);
  last_operation_ = operation.number;
}

}  // namespace lockstep
