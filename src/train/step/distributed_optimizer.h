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
  /// Moves `trainable` into flat buckets. `sizes` need not count the parameters. A guest has no
  /// `optimization`, and may have `loose` parameters, whose gradients are summed one by one.
  DistributedOptimizer(const StepParts& parts, const StepPlan& plan,
                       const Optimization* optimization, const NamedParameters& trainable,
                       std::vector<at::Tensor> loose, const Layout& layout,
                       ControlBlock::Sizes sizes);

  /// What lasts when the parameters are laid out anew.
  struct Legacy {
    std::optional<State> state;
    std::unique_ptr<Optimizer> optimizer;  ///< In place of `state`, if it knows of no buckets.
    std::optional<LossScaler> scaler;
  };
  // Collective.
  [[nodiscard]] Legacy bequeath();
  void inherit(Legacy legacy);

  [[nodiscard]] FlatParameters& parameters() { return flat_; }
  [[nodiscard]] ControlBlock& control() { return control_; }
  [[nodiscard]] GradientExchange& exchange() { return *exchange_; }
  /// Null for a guest.
  [[nodiscard]] Optimizer* algorithm() const { return optimizer_.get(); }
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

  /// Collective.
  void finish_exchange();

  /// Collective, after the exchange has finished. Scales the gradients, shows them to the hooks and
  /// clips them. There may be none to apply, as after a float16 overflow. Otherwise throws Error if
  /// a loss or, but for a guest, a gradient is not finite.
  void prepare_gradients();
  [[nodiscard]] bool has_gradients() const { return has_gradients_; }
  /// Collective if the gradients are sharded.
  void clip(const Clipping& clipping);
  /// For a guest, whose hooks may mend gradients: throws Error if they are still not finite.
  void accept_gradients();
  /// Collective. Applies the prepared gradients or, once a guest has, shares the result.
  void update();

 private:
  [[nodiscard]] bool is_usable(const at::Tensor& loss, const MicroBatch& micro, double weight);
  [[nodiscard]] at::Tensor first_gradient(const at::Tensor& loss, double factor);
  [[noreturn]] void fail_for_non_finite(const ControlBlock::Totals& totals) const;
  void share_updated_weights();

  StepParts parts_;
  std::optional<Clipping> clipping_;
  bool tolerates_overflow_;
  bool sums_loose_;
  std::vector<at::Tensor> loose_;
  FlatParameters flat_;
  ControlBlock control_;
  std::unique_ptr<GradientExchange> exchange_;
  std::unique_ptr<Optimizer> optimizer_;
  std::optional<LossScaler> scaler_;
  struct {
    at::Tensor tensor;
    double factor = 0;
    std::int64_t version = 0;
  } first_gradient_;  // What a backward pass starts from. On a GPU, keeping it saves a launch.
  bool knows_buckets_ = false;
  double step_samples_ = 1;
  bool has_gradients_ = false;
  bool warned_of_constant_loss_ = false;
};

}  // namespace lockstep
