#include "train/step/manual_steps.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <torch/csrc/autograd/variable.h>

#include "engine/data/seeding.h"
#include "train/step/autocast.h"

namespace lockstep {

ManualSteps::ManualSteps(detail::Context& context, OptimizerSet& optimizers,
                         std::int64_t most_slots)
    : context_(context), optimizers_(optimizers), has_gradients_(optimizers.all().size()) {
  if (most_slots > context.group.size() || context.options.deterministic) {
    throw UsageError(
        "manual optimization updates the weights within a batch, so each rank must take its share "
        "in one piece",
        "leave out --accumulate-grad-batches, --micro-batch-size and --deterministic, and resume "
        "on no fewer ranks");
  }
  context.collective_scheduler.offer(
      CollectiveScheduler::kManualStep,
      [this](const CollectiveScheduler::Operation& operation) { update(operation); });
}

ManualSteps::~ManualSteps() {
  context_.collective_scheduler.offer(CollectiveScheduler::kManualStep, {});
}

void ManualSteps::begin_step(const StepShape& shape) {
  shape_ = shape;
  for (DistributedOptimizer& one : optimizers_.all()) one.begin_step(shape);
}

void ManualSteps::begin_micro_batch(const MicroBatch& micro) {
  micro_ = &micro;
  steps_asked_ = 0;
}

void ManualSteps::end_micro_batch() {
  micro_ = nullptr;
  const auto unused = std::ranges::find(has_gradients_, true);
  if (unused == has_gradients_.end()) return;
  throw Error(fmt::format("manual_backward({0}) was not followed by manual_step({0})",
                          unused - has_gradients_.begin()),
              "step in the same training_step, since no checkpoint holds gradients");
}

DistributedOptimizer& ManualSteps::optimizer_at(int optimizer, const char* call) const {
  if (micro_ == nullptr || optimizer < 0 || optimizer >= std::ssize(has_gradients_)) {
    throw Error(fmt::format("{}({}) was called outside training_step, or with no such optimizer",
                            call, optimizer),
                fmt::format("count the {} from 0", has_gradients_.size()));
  }
  return optimizers_.all()[optimizer];
}

void ManualSteps::backward(int optimizer, const at::Tensor& loss, double weight,
                           bool retain_graph) {
  DistributedOptimizer& chosen = optimizer_at(optimizer, "manual_backward");
  const Autocast full(context_.device, "32");
  if (chosen.learn_from(loss, *micro_, {weight, /*own_gradients_only=*/true, retain_graph})) {
    has_gradients_[optimizer] = true;
  }
  context_.enter("training step");
}

void ManualSteps::step(int optimizer) {
  (void)optimizer_at(optimizer, "manual_step");
  const Autocast full(context_.device, "32");
  context_.collective_scheduler.ask(CollectiveScheduler::kManualStep, optimizer,
                                    {optimizers_.agreement().has_rewritten() ? 1 : 0});
  has_gradients_[optimizer] = false;
  context_.enter("training step");
  // The update's hooks have seeded all ranks alike.
  seed_global_generator(
      {context_.seed, kSeedMicroBatch, context_.position.step, micro_->slot, ++steps_asked_});
}

void ManualSteps::update(const CollectiveScheduler::Operation& operation) {
  DistributedOptimizer& optimizer = optimizers_.all()[operation.subject];
  optimizer.exchange().finish();
  if (std::ranges::any_of(operation.askers,
                          [](const auto& said) { return said && (*said)[0] > 0; })) {
    optimizers_.agreement().check_rewritten(operation.askers[context_.group.rank()].has_value());
  }
  optimizer.update();
  optimizer.begin_step(shape_);
  // So that autograd refuses a graph which was built on the old weights, as it does in PyTorch.
  for (const FlatParameter& parameter : optimizer.parameters().parameters()) {
    for (const at::Tensor& handle : parameter.handles) torch::autograd::impl::bump_version(handle);
  }
  optimizers_.agreement().watch();
}

}  // namespace lockstep
