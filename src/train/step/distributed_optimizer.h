#pragma once
#include <memory>
#include <optional>

#include "engine/optim/gradient_exchange.h"
#include "engine/optim/loss_scaler.h"
#include "engine/optim/optimizer.h"
#include "train/step/step_parts.h"

namespace lockstep {

/// One optimizer, with the parameters that it updates and the exchange of their gradients.
class DistributedOptimizer {
 public:
  /// Moves `trainable` into flat buckets. `sizes` need not count the parameters.
  DistributedOptimizer(const StepParts& parts, const StepPlan& plan,
                       const Optimization& optimization, const NamedParameters& trainable,
                       const Layout& layout, ControlBlock::Sizes sizes);

  [[nodiscard]] FlatParameters& parameters() { return flat_; }
  [[nodiscard]] ControlBlock& control() { return control_; }
  [[nodiscard]] GradientExchange& exchange() { return *exchange_; }
  [[nodiscard]] Optimizer& algorithm() const { return *optimizer_; }
  /// Null unless the precision is 16-mixed.
  [[nodiscard]] LossScaler* scaler() { return scaler_ ? &*scaler_ : nullptr; }

  void begin_step(const StepShape& shape);

  struct Backward {
    double weight = 0;                ///< Of the loss, as a float holds it.
    bool own_gradients_only = false;  ///< Other optimizers' parameters get none.
    bool retain_graph = false;
  };
  /// False if there is nothing to learn from `loss`. Throws Error if it is not one finite number.
  bool backward(const at::Tensor& loss, const MicroBatch& micro, const Backward& how);

  /// Collective, after the exchange has finished. Scales the gradients, shows them to the hooks and
  /// clips them. False if there is nothing to apply, as after a float16 overflow. Otherwise throws
  /// Error if a loss or gradient is not finite.
  [[nodiscard]] bool prepare_gradients();
  /// Collective. Applies the prepared gradients.
  void update();

 private:
  [[nodiscard]] bool is_usable(const at::Tensor& loss, const MicroBatch& micro, double weight);
  [[noreturn]] void fail_for_non_finite(const ControlBlock::Totals& totals) const;
  void clip();
  void share_updated_weights();

  StepParts parts_;
  std::optional<Clipping> clipping_;
  FlatParameters flat_;
  ControlBlock control_;
  std::unique_ptr<GradientExchange> exchange_;
  std::unique_ptr<Optimizer> optimizer_;
  std::optional<LossScaler> scaler_;
  double step_samples_ = 1;
  bool warned_of_constant_loss_ = false;
};

}  // namespace lockstep
