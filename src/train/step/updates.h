#pragma once
#include <functional>

#include "engine/optim/control_block.h"
#include "train/model.h"

namespace lockstep {

/// How a step's losses become new weights: by one update at its end, or as the model says.
class Updates {
 public:
  virtual ~Updates() = default;

  /// Carries the step's totals and flags between the ranks.
  [[nodiscard]] virtual ControlBlock& control() = 0;

  /// One whole step. `compute` makes all the calls below, in their order.
  virtual void take_step(const Model::Closure& compute) = 0;

  virtual void begin(const StepShape& shape) = 0;
  /// Around the model's training_step.
  virtual void before_forward(const MicroBatch& /*micro*/) {}
  /// False if the micro-batch was skipped.
  virtual bool after_forward(const at::Tensor& loss, const MicroBatch& micro, double weight) = 0;
  virtual void end_micro_batch(const MicroBatch& /*micro*/) {}
  /// Collective. Afterwards the control block holds all ranks' sums.
  virtual void exchange() = 0;

  // For Module::manual_backward and manual_step. Both throw UsageError unless they apply.
  virtual void manual_backward(int optimizer, const at::Tensor& loss, double weight,
                               bool retain_graph);
  virtual void manual_step(int optimizer);

  // For a guest's manual backward pass, before and after it. The first gives the loss's factor.
  [[nodiscard]] virtual double share_of_loss(double weight);
  virtual void average_gradients();
};

/// Throws the UsageError for a `call` of manual optimization where there is none.
[[noreturn]] void refuse_manual_call(const std::string& call);

}  // namespace lockstep
