#pragma once
#include <cstdint>
#include <memory>
#include <optional>

#include "engine/data/feed.h"
#include "train/step/batch_norm_layers.h"
#include "train/step/buffer_sync.h"
#include "train/step/manual_steps.h"
#include "train/step/sync_batch_norm.h"

namespace lockstep {

/// The same on every rank.
struct StepOutcome {
  std::int64_t samples = 0;
  std::int64_t batches = 0;
  std::optional<double> loss;  ///< Unset if every micro-batch was skipped.
  bool ends_epoch = false;
  Decision decision;
};

/// One step of a fit: this rank's micro-batches, the exchange, and the update.
class TrainingStep {
 public:
  /// Moves the module's trainable parameters into flat buckets. Throws UsageError if it has none.
  TrainingStep(detail::Context& context, const Batching& batching, std::int64_t most_slots,
               std::optional<std::int64_t> planned_steps);

  [[nodiscard]] OptimizerSet& optimizers() { return optimizers_; }
  /// Null unless the optimization is manual.
  [[nodiscard]] ManualSteps* manual() { return manual_ ? &*manual_ : nullptr; }
  /// Of the loss of the micro-batch under way; its number of samples, until the module says.
  double loss_weight = 0;

  /// Collective. Throws Error, before any weight changes, if a loss or gradient is not finite.
  [[nodiscard]] StepOutcome run(Feed& feed);

 private:
  /// False if the micro-batch was skipped.
  bool learn_from(const MicroBatch& micro);
  [[nodiscard]] at::Tensor forward(const MicroBatch& micro);
  void exchange(const Feed& feed, std::int64_t slots);
  void compare_weights(bool had_samples);

  detail::Context& context_;
  Batching batching_;
  BufferSync buffers_;
  OptimizerSet optimizers_;
  DistributedOptimizer* automatic_;  // Null if the optimization is manual.
  std::optional<ManualSteps> manual_;
  std::optional<ControlBlock> manual_control_;
  ControlBlock* control_;  // Carries the step's flags: the optimizer's own, unless it is manual.
  std::unique_ptr<SyncBatchNorm> sync_batch_norm_;
  BatchNormLayers batch_norms_;
  std::uint64_t steps_taken_ = 0;
};

}  // namespace lockstep
