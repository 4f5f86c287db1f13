#pragma once
#include <memory>
#include <optional>

#include "engine/optim/gradient_exchange.h"
#include "engine/optim/loss_scaler.h"
#include "engine/optim/optimizer.h"
#include "train/context.h"

namespace lockstep {

/// One optimizer, with the parameters that it updates and the exchange of their gradients.
class DistributedOptimizer {
 public:
  /// Moves `trainable` into flat buckets. `sizes` need not count the parameters.
  DistributedOptimizer(detail::Context& context, const Optimization& optimization,
                       const NamedParameters& trainable, const Layout& layout,
                       ControlBlock::Sizes sizes);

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
  bool learn_from(const at::Tensor& loss, const MicroBatch& micro, const Backward& how);

  /// Collective, after the exchange has finished. Skips the update after a float16 overflow, and
  /// otherwise throws Error, before any weight changes, if a loss or gradient is not finite.
  void update();

 private:
  [[nodiscard]] bool is_usable(const at::Tensor& loss, const MicroBatch& micro, double weight);
  [[noreturn]] void fail_for_non_finite(const ControlBlock::Totals& totals) const;
  void publish();

  detail::Context& context_;
  FlatParameters flat_;
  ControlBlock control_;
  std::unique_ptr<GradientExchange> exchange_;
  std::unique_ptr<Optimizer> optimizer_;
  std::optional<LossScaler> scaler_;
  double step_samples_ = 1;
  bool warned_of_constant_loss_ = false;
};

}  // namespace lockstep
