#pragma once
#include <cstdint>
#include <memory>
#include <optional>

#include "train/runtime/requests.h"
#include "train/step/optimizer_set.h"
#include "train/step/updates.h"
#include "train/sync/batch_norm_layers.h"
#include "train/sync/buffer_sync.h"

namespace lockstep {

class Recorder;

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
  struct Shape {
    Batching batching;
    std::int64_t most_slots = 1;
    std::optional<std::int64_t> planned_steps{};
  };
  /// Moves the model's trainable parameters into flat buckets. Throws UsageError if it has none.
  TrainingStep(const StepParts& parts, const StepPlan& plan, const Shape& shape, Recorder& recorder,
               Requests& requests);

  [[nodiscard]] OptimizerSet& optimizers() { return optimizers_; }

  /// Collective. Throws Error, before any weight changes, if a loss or gradient is not finite.
  [[nodiscard]] StepOutcome run(Feed& feed);

  // For the model's training_step.
  void set_loss_weight(double weight) { loss_weight_ = weight; }
  void manual_backward(int optimizer, const at::Tensor& loss, bool retain_graph) {
    updates_->manual_backward(optimizer, loss, loss_weight_, retain_graph);
  }
  void manual_step(int optimizer) { updates_->manual_step(optimizer); }

 private:
  /// Whether this rank had any micro-batch. They are those in `kept`, and then the feed's.
  bool run_micro_batches(Feed& feed, std::vector<MicroBatch>& kept);
  void run_micro_batch(MicroBatch& micro);
  [[nodiscard]] at::Tensor forward(MicroBatch& micro);
  void exchange(const Feed& feed, std::int64_t slots);
  void compare_weights(bool had_samples);
  void read_control_block(StepOutcome& outcome);

  StepParts parts_;
  Precision precision_;
  Batching batching_;
  Recorder& recorder_;
  Requests& requests_;
  BufferSync buffers_;
  OptimizerSet optimizers_;
  std::unique_ptr<Updates> updates_;
  std::unique_ptr<SyncBatchNorm> sync_batch_norm_;
  BatchNormLayers batch_norms_;
  double loss_weight_ = 0;  // Of the micro-batch under way: its samples, until the model says.
  std::uint64_t exchanges_ = 0;
};

}  // namespace lockstep
