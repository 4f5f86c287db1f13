#pragma once
#include <deque>
#include <memory>
#include <optional>
#include <set>

#include "engine/optim/scheduler.h"
#include "train/resume/snapshot.h"
#include "train/step/distributed_optimizer.h"
#include "train/step/parameter_shards.h"
#include "train/step/weight_average.h"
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
  /// The model's parameters, as of the last layout or `relist`.
  [[nodiscard]] const NamedParameters& listed() const { return listed_; }
  /// Counts the layouts.
  [[nodiscard]] std::int64_t layouts() const { return layouts_; }
  /// Collective, between steps. Lays the parameters out anew, with their optimizer's state, if one
  /// has been unfrozen or reshaped, or if `sizes` are new. With `relist`, looks for new ones too.
  void follow_model(bool relist, ControlBlock::Sizes sizes);

  void set_rates(const Position& position);
  [[nodiscard]] std::vector<double> learning_rates() const;
  void observe(const std::function<std::optional<double>(const std::string&)>& measured);
  /// After each step.
  void add_to_average(const Position& position);
  /// Collective. Gives the model its averaged weights, if there are any, or takes them back.
  void swap_average();
  void warn_of_empty_average() const;
  /// Says what becomes of a schedule in a run whose length was `before` and is `now`.
  void explain_schedules(std::optional<std::int64_t> before, std::optional<std::int64_t> now) const;

  /// Adds their settings, which a resume must not change.
  void describe(FixedSettings& fixed) const;

  /// Collective. On rank 0, adds the model and the optimizers' state, the same under any strategy.
  void save(Snapshot& snapshot);
  /// Collective. Only rank 0 needs the snapshot's optimizer.
  void load(const Snapshot& snapshot);

 private:
  [[nodiscard]] std::string prefix_of(std::size_t index) const;
  /// Whether it has a place in the buckets, or should be given one.
  [[nodiscard]] bool is_trained(const at::Tensor& tensor) const;
  void lay_out();
  void add_guest_optimizer(const Layout& layout);
  void add_optimizers(const Layout& layout);
  void lay_out_again();
  void load_average(const Snapshot& snapshot);
  void lay_out_as(const std::vector<std::string>& trained);

  StepParts parts_;
  StepPlan plan_;
  ControlBlock::Sizes sizes_;
  Group& group_;
  const Model& model_;
  OptimizerConfig config_;
  Shards sharded_;
  bool is_manual_;
  bool is_sharded_;
  NamedParameters listed_;
  std::set<const void*> trained_;   // By TensorImpl. One that is frozen later keeps its place.
  std::vector<at::Tensor> frozen_;  // Those that an optimizer would take if they were not.
  std::int64_t layouts_ = 0;
  std::deque<DistributedOptimizer> optimizers_;
  std::vector<Scheduler> schedulers_;
  std::optional<ParameterShards> shards_;
  std::unique_ptr<WeightAgreement> agreement_;
  std::optional<WeightAverage> average_;
};

}  // namespace lockstep
