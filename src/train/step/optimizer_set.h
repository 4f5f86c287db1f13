#pragma once
#include <deque>
#include <memory>
#include <optional>

#include "engine/optim/scheduler.h"
#include "train/resume/checkpointer.h"
#include "train/step/distributed_optimizer.h"
#include "train/step/parameter_shards.h"
#include "train/step/weight_agreement.h"

namespace lockstep {

/// A fit's optimizers, one unless it is manual, laid out as the strategy says; and their schedules.
class OptimizerSet {
 public:
  /// Asks the module for them. Throws UsageError if it has no parameters to train.
  OptimizerSet(detail::Context& context, ControlBlock::Sizes sizes,
               std::optional<std::int64_t> planned_steps);

  [[nodiscard]] bool is_manual() const { return is_manual_; }
  [[nodiscard]] std::deque<DistributedOptimizer>& all() { return optimizers_; }
  /// Null unless parameters are sharded.
  [[nodiscard]] ParameterShards* shards() { return shards_ ? &*shards_ : nullptr; }
  [[nodiscard]] WeightAgreement& agreement() { return *agreement_; }
  /// Collective, and for when no step follows: gathers what was sharded.
  void make_model_whole();
  /// Throws Error if a parameter that was frozen at the start no longer is.
  void check_still_frozen() const;

  void set_rates(const Position& position);
  [[nodiscard]] std::vector<double> learning_rates() const;
  void observe(const std::function<std::optional<double>(const std::string&)>& measured);
  /// The earliest step from which a cosine stays at its final factor.
  [[nodiscard]] std::optional<std::int64_t> last_scheduled_step() const;

  // The settings, which a resume must not change.
  [[nodiscard]] std::string describe_optimizers() const;
  [[nodiscard]] std::string describe_schedules() const;

  /// Collective. On rank 0, adds the model and the optimizers' state, the same under any strategy.
  void save(Snapshot& snapshot);
  /// Collective. Only rank 0 needs the snapshot's optimizer.
  void load(const Snapshot& snapshot);

 private:
  [[nodiscard]] std::string prefix_of(std::size_t index) const;

  detail::Context& context_;
  bool is_manual_ = false;
  bool is_sharded_ = false;
  NamedParameters frozen_;
  std::deque<DistributedOptimizer> optimizers_;
  std::vector<Scheduler> schedulers_;
  std::optional<ParameterShards> shards_;
  std::unique_ptr<WeightAgreement> agreement_;
};

}  // namespace lockstep
