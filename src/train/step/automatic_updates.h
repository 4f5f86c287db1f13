#pragma once
#include "train/step/optimizer_set.h"
#include "train/step/updates.h"

namespace lockstep {

/// A backward pass for each micro-batch, and one update for the step.
class AutomaticUpdates final : public Updates {
 public:
  AutomaticUpdates(Model& model, OptimizerSet& optimizers)
      : model_(model), optimizers_(optimizers) {}

  [[nodiscard]] ControlBlock& control() override { return optimizer().control(); }

  void take_step(const Model::Closure& compute) override {
    const auto closure = [&] {
      const std::optional<double> loss = compute();
      optimizer().prepare_gradients();
      return loss;
    };
    model_.optimizer_step(closure, [&] { optimizer().update(); });
  }

  void begin(const StepShape& shape) override { optimizer().begin_step(shape); }
  bool after_forward(const at::Tensor& loss, const MicroBatch& micro, double weight) override {
    if (!micro.is_filler) control().record(micro.slot, micro.size(), 0, 0);
    return optimizer().backward(loss, micro, {.weight = static_cast<float>(weight)});
  }
  void end_micro_batch(const MicroBatch& micro) override {
    GradientExchange& exchange = optimizer().exchange();
    micro.is_filler ? exchange.after_filler() : exchange.after_micro_batch(micro.slot);
  }
  void exchange() override { optimizer().finish_exchange(); }

 private:
  [[nodiscard]] DistributedOptimizer& optimizer() const { return optimizers_.all().front(); }

  Model& model_;
  OptimizerSet& optimizers_;
};

}  // namespace lockstep
