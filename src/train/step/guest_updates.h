#pragma once
#include "train/step/optimizer_set.h"
#include "train/step/updates.h"

namespace lockstep {

/// A guest under manual optimization runs its own backward passes and optimizers. After each pass
/// all ranks hold the mean gradients, which last until it zeroes them.
class GuestUpdates final : public Updates {
 public:
  /// Throws UsageError if a rank could have several micro-batches in a step.
  GuestUpdates(const Rank& rank, const StepPlan& plan, OptimizerSet& optimizers,
               ControlBlock::Sizes sizes);
  GuestUpdates(const GuestUpdates&) = delete;
  GuestUpdates& operator=(const GuestUpdates&) = delete;
  ~GuestUpdates() override;

  [[nodiscard]] ControlBlock& control() override { return control_; }
  void take_step(const Model::Closure& compute) override { compute(); }
  void begin(const StepShape& /*shape*/) override { control_.clear(); }
  void before_forward(const MicroBatch& micro) override { is_filler_ = micro.is_filler; }
  bool after_forward(const at::Tensor& loss, const MicroBatch& micro, double weight) override;
  void exchange() override;

  [[nodiscard]] double share_of_loss(double weight) override;
  void average_gradients() override;

 private:
  void serve(const CollectiveScheduler::Operation& operation);

  const Rank& rank_;
  OptimizerSet& optimizers_;
  ControlBlock control_;
  bool is_filler_ = false;
  double total_weight_ = 0;
};

}  // namespace lockstep
