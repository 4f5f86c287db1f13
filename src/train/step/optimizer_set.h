#pragma once
#include <deque>
#include <memory>
#include <optional>

#include "engine/optim/scheduler.h"
#include "train/resume/snapshot.h"
#include "train/step/distributed_optimizer.h"
#include "train/step/parameter_shards.h"
#include "train/sync/weight_agreement.h"

namespace lockstep {

/// A fit's optimizers, one unless it is manual, laid out as the strategy says; and their schedules.
class OptimizerSet {
 public:
  /// Asks the model for them. Throws UsageError if it has no parameters to train.
  OptimizerSet(const StepParts& parts, const StepPlan& plan, ControlBlock::Sizes sizes,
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
  /// Says what becomes of a cosine in a run whose length was `before` and is `now`.
  void explain_schedules(std::optional<std::int64_t> before, std::optional<std::int64_t> now) const;

  /// Adds their settings, which a resume must not change.
  void describe(FixedSettings& fixed) const;

  /// Collective. On rank 0, adds the model and the optimizers' state, the same under any strategy.
  void save(Snapshot& snapshot);
  /// Collective. Only rank 0 needs the snapshot's optimizer.
  void load(const Snapshot& snapshot);

 private:
  [[nodiscard]] std::string prefix_of(std::size_t index) const;

  Group& group_;
  const Model& model_;
  bool is_manual_ = false;
  bool is_sharded_ = false;
  NamedParameters frozen_;
  std::deque<DistributedOptimizer> optimizers_;
  std::vector<Scheduler> schedulers_;
  std::optional<ParameterShards> shards_;
  std::unique_ptr<WeightAgreement> agreement_;
};

}  // namespace lockstep
