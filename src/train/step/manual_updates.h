#pragma once
#include <vector>

#include "train/step/optimizer_set.h"
#include "train/step/updates.h"

namespace lockstep {

/// The model runs backward passes and updates itself, within its training_step. A rank with no
/// samples, or one that leaves a call out, adds nothing to that update but applies it like the
/// rest.
class ManualUpdates final : public Updates {
 public:
  /// Throws UsageError if a rank could have several micro-batches in a step.
  ManualUpdates(const StepParts& parts, const StepPlan& plan, OptimizerSet& optimizers,
                ControlBlock::Sizes sizes);
  ManualUpdates(const ManualUpdates&) = delete;
  ManualUpdates& operator=(const ManualUpdates&) = delete;
  ~ManualUpdates() override;

  [[nodiscard]] ControlBlock& control() override { return control_; }
  void take_step(const Model::Closure& compute) override { compute(); }
  void begin(const StepShape& shape) override;
  void before_forward(const MicroBatch& micro) override;
  /// Throws Error if gradients are left that no manual_step has used.
  bool after_forward(const at::Tensor& loss, const MicroBatch& micro, double weight) override;
  void exchange() override;

  void manual_backward(int optimizer, const at::Tensor& loss, double weight,
                       bool retain_graph) override;
  void manual_step(int optimizer) override;

 private:
  [[nodiscard]] DistributedOptimizer& optimizer_at(int optimizer, const char* call) const;
  void update(const CollectiveScheduler::Operation& operation);

  StepParts parts_;
  OptimizerSet& optimizers_;
  ControlBlock control_;
  StepShape shape_;
  const MicroBatch* micro_ = nullptr;
  std::int64_t steps_asked_ = 0;
  std::vector<bool> has_gradients_;
};

}  // namespace lockstep
