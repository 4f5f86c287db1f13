#pragma once
#include "train/step/distributed_optimizer.h"
#include "train/step/updates.h"

namespace lockstep {

/// A backward pass for each micro-batch, and one update for the step.
class AutomaticUpdates final : public Updates {
 public:
  AutomaticUpdates(Model& model, DistributedOptimizer& optimizer)
      : model_(model), optimizer_(optimizer) {}

  [[nodiscard]] ControlBlock& control() override { return optimizer_.control(); }

  void take_step(const Model::Closure& compute) override {
    bool has_gradients = false;
    const auto closure = [&] {
      const std::optional<double> loss = compute();
      has_gradients = optimizer_.prepare_gradients();
      return loss;
    };
    model_.optimizer_step(closure, [&] {
      if (std::exchange(has_gradients, false)) optimizer_.update();
    });
  }

  void begin(const StepShape& shape) override { optimizer_.begin_step(shape); }
  bool after_forward(const at::Tensor& loss, const MicroBatch& micro, double weight) override {
    control().record(micro.slot, micro.size(), 0, 0);
    return optimizer_.backward(loss, micro, {.weight = static_cast<float>(weight)});
  }
  void end_micro_batch(const MicroBatch& micro) override {
    optimizer_.exchange().after_micro_batch(micro.slot);
  }
  void exchange() override { optimizer_.exchange().finish(); }

 private:
  Model& model_;
  DistributedOptimizer& optimizer_;
};

}  // namespace lockstep
