#pragma once
#include <vector>

#include "train/step/optimizer_set.h"

namespace lockstep {

/// Module::manual_backward and manual_step. A rank with no samples, or one that leaves a call out,
/// adds nothing to that update but applies it like the others.
class ManualSteps {
 public:
  /// Throws UsageError if a rank could have several micro-batches in a step.
  ManualSteps(detail::Context& context, OptimizerSet& optimizers, std::int64_t most_slots);
  ManualSteps(const ManualSteps&) = delete;
  ManualSteps& operator=(const ManualSteps&) = delete;
  ~ManualSteps();

  void begin_step(const StepShape& shape);
  /// Around training_step. Throws Error if gradients are left that no manual_step has used.
  void begin_micro_batch(const MicroBatch& micro);
  void end_micro_batch();

  void backward(int optimizer, const at::Tensor& loss, double weight, bool retain_graph);
  void step(int optimizer);

 private:
  [[nodiscard]] DistributedOptimizer& optimizer_at(int optimizer, const char* call) const;
  void update(const CollectiveScheduler::Operation& operation);

  detail::Context& context_;
  OptimizerSet& optimizers_;
  StepShape shape_;
  const MicroBatch* micro_ = nullptr;
  std::int64_t steps_asked_ = 0;
  std::vector<bool> has_gradients_;
};

}  // namespace lockstep
