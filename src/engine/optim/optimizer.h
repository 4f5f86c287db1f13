#pragma once
#include <lockstep/optim.h>
#include <lockstep/state.h>

#include <memory>
#include <string>
#include <vector>

#include "engine/optim/flat_parameters.h"

namespace lockstep {

class Group;

/// Updates the parameters that have a gradient, and leaves the others and their state untouched.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  virtual void step() = 0;
  /// The schedules' factor on each group's own learning rate.
  virtual void set_rate_factor(double factor) = 0;
  /// Or Adam's beta1. Throws UsageError where that cannot be done.
  virtual void set_momentum(double momentum) = 0;
  /// One for each group.
  [[nodiscard]] virtual std::vector<double> learning_rates() const = 0;

  /// Its kind and settings, which a resume must not change.
  [[nodiscard]] virtual std::string describe() const = 0;
  /// Likewise, the settings that `describe` leaves out. Empty if there are none.
  [[nodiscard]] virtual std::string describe_options() const { return {}; }
  /// Keyed by parameter name, whatever the layout. The tensors may be views of live state. If that
  /// is sharded, both calls are collective, and only rank 0 has the tensors with dimensions:
  /// copies.
  [[nodiscard]] virtual State save() const = 0;
  virtual void load(const State& state) = 0;
};

/// For SGD, Adam and AdamW, on the owned ranges. Throws UsageError for settings out of range or
/// groups that overlap.
[[nodiscard]] std::unique_ptr<Optimizer> make_fused_optimizer(const Optimization& optimization,
                                                              const FlatParameters& parameters,
                                                              Group& group);

/// `named` must name every parameter that `optimizer` holds.
[[nodiscard]] std::unique_ptr<Optimizer> adapt_torch_optimizer(
    std::shared_ptr<torch::optim::Optimizer> optimizer, const NamedParameters& named);

/// Those of `named` that `optimizer` updates. Throws UsageError if it holds any other tensor.
[[nodiscard]] NamedParameters parameters_held_by(const torch::optim::Optimizer& optimizer,
                                                 const NamedParameters& named);

}  // namespace lockstep
