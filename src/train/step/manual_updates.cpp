#include "train/step/manual_updates.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include "engine/torch_compat/autograd.h"
#include "train/step/autocast.h"

namespace lockstep {

ManualUpdates::ManualUpdates(const StepParts& parts, const StepPlan& plan, OptimizerSet& optimizers,
                             ControlBlock::Sizes sizes)
    : parts_(parts),
      optimizers_(optimizers),
      control_(sizes, parts.rank.group.rank(), parts.rank.device),
      has_gradients_(optimizers.all().size()) {
  if (sizes.slots > parts.rank.group.size() || plan.deterministic) {
    throw UsageError(
        "manual optimization updates the weights within a batch, so each rank must take its share "
        "in one piece",
        "leave out --accumulate-grad-batches, --micro-batch-size and --deterministic, and resume "
        "on no fewer ranks");
  }
  parts_.rank.collectives.offer(
      CollectiveScheduler::kManualStep,
      [this](const CollectiveScheduler::Operation& operation) { update(operation); });
}

ManualUpdates::~ManualUpdates() {
  parts_.rank.collectives.offer(CollectiveScheduler::kManualStep, {});
}

void ManualUpdates::begin(const StepShape& shape) {
  control_.clear();
  shape_ = shape;
  for (DistributedOptimizer& one : optimizers_.all()) one.begin_step(shape);
}

void ManualUpdates::before_forward(const MicroBatch& micro) {
  micro_ = &micro;
  steps_asked_ = 0;
}

bool ManualUpdates::after_forward(const at::Tensor& loss, const MicroBatch& micro, double weight) {
  micro_ = nullptr;
  if (const auto unused = std::ranges::find(has_gradients_, true); unused != has_gradients_.end()) {
    throw Error(fmt::format("manual_backward({0}) was not followed by manual_step({0})",
                            unused - has_gradients_.begin()),
                "step in the same training_step, since no checkpoint holds gradients");
  }
  // What a manual step returns is only shown.
  const bool is_number = loss.defined() && loss.numel() == 1;
  control_.record(micro.slot, micro.size(), is_number ? weight : 0, 0);
  if (is_number) control_.record_unread_loss(micro.slot, loss);
  return true;
}

void ManualUpdates::exchange() {
  const at::Tensor message = control_.message();
  parts_.rank.group.all_reduce(kGradientExchange, message);
  control_.read_from(message, parts_.rank.group);
}

DistributedOptimizer& ManualUpdates::optimizer_at(int optimizer, const char* call) const {
  if (micro_ == nullptr || optimizer < 0 || optimizer >= std::ssize(has_gradients_)) {
    throw Error(fmt::format("{}({}) was called outside training_step, or with no such optimizer",
                            call, optimizer),
                fmt::format("count the {} from 0", has_gradients_.size()));
  }
  return optimizers_.all()[optimizer];
}

void ManualUpdates::manual_backward(int optimizer, const at::Tensor& loss, double weight,
                                    bool retain_graph) {
  DistributedOptimizer& chosen = optimizer_at(optimizer, "manual_backward");
  const Autocast full(parts_.rank.device, Precision::kFloat32);
  if (chosen.backward(loss, *micro_,
                      {static_cast<float>(weight), /*own_gradients_only=*/true, retain_graph})) {
    has_gradients_[optimizer] = true;
  }
  parts_.phases.enter("training step");
}

void ManualUpdates::manual_step(int optimizer) {
  (void)optimizer_at(optimizer, "manual_step");
  const Autocast full(parts_.rank.device, Precision::kFloat32);
  parts_.rank.collectives.ask(CollectiveScheduler::kManualStep, optimizer,
                              {optimizers_.agreement().has_rewritten() ? 1 : 0});
  has_gradients_[optimizer] = false;
  parts_.phases.enter("training step");
  // The update's hooks have seeded all ranks alike.
  parts_.rank.generators.seed(
      {parts_.rank.seed, kSeedMicroBatch, parts_.position.step, micro_->slot, ++steps_asked_});
}

void ManualUpdates::update(const CollectiveScheduler::Operation& operation) {
  DistributedOptimizer& optimizer = optimizers_.all()[operation.subject];
  optimizer.exchange().finish();
  if (std::ranges::any_of(operation.askers,
                          [](const auto& said) { return said && (*said)[0] > 0; })) {
    optimizers_.agreement().check_rewritten(operation.askers[parts_.rank.group.rank()].has_value());
  }
  optimizer.prepare_gradients();
  optimizer.update();
  optimizer.begin_step(shape_);
  // So that autograd refuses a graph which was built on the old weights, as it does in PyTorch.
  for (const FlatParameter& parameter : optimizer.parameters().parameters()) {
    for (const at::Tensor& handle : parameter.handles) torch_compat::mark_modified(handle);
  }
  optimizers_.agreement().watch();
}

}  // namespace lockstep
