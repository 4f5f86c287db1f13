#pragma once
#include <lockstep/metrics.h>

#include <optional>

#include "train/data_source.h"
#include "train/hook_runner.h"
#include "train/plan.h"

namespace lockstep {

class InterruptionWatch;
class MetricLog;
class ProgressBar;

/// The loops that validate, test and predict. Each is collective, visits each sample once, and
/// returns nothing, on every rank, if an interruption cut it short. Ranks go at their own pace
/// until its end.
class Evaluator {
 public:
  /// `progress` may be null.
  Evaluator(const Rank& rank, Model& model, const EvaluationPlan& plan, PhaseTracker& phases,
            HookRunner& hooks, MetricLog& log, const InterruptionWatch& interruptions,
            ProgressBar* progress);

  /// These two publish the metrics that they return.
  [[nodiscard]] std::optional<Metrics> validate(const DataSources& data, const Batching& batching);
  [[nodiscard]] std::optional<Metrics> test(const DataSources& data, const Batching& batching);
  [[nodiscard]] std::optional<at::Tensor> predict(const DataSources& data,
                                                  const Batching& batching);
  /// A short validation that publishes nothing.
  void sanity_check(const DataSources& data, const Batching& batching);
  [[nodiscard]] bool is_sanity_checking() const { return is_sanity_checking_; }

  /// Whether the limit leaves anything to validate. Throws UsageError if it does not fit the data.
  [[nodiscard]] bool has_validation(const DataSources& data, const Batching& batching) const;

 private:
  struct Pass;

  [[nodiscard]] Pass validation_pass() const;
  [[nodiscard]] bool must_stop() const;
  [[nodiscard]] bool visit(const Pass& pass, const DataSources& data, int index,
                           const Batching& batching);
  [[nodiscard]] bool visit_all(const Pass& pass, const DataSources& data, const Batching& batching);
  std::optional<Metrics> measure(const Pass& pass, const DataSources& data,
                                 const Batching& batching);

  const Rank& rank_;
  Model& model_;
  EvaluationPlan plan_;
  PhaseTracker& phases_;
  HookRunner& hooks_;
  MetricLog& log_;
  const InterruptionWatch& interruptions_;
  ProgressBar* progress_;
  bool is_sanity_checking_ = false;
};

/// What is the same for every pass of this rank.
[[nodiscard]] FeedOptions feed_options(const Rank& rank, const LoaderPlan& loaders,
                                       const Batching& batching);

}  // namespace lockstep
