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
  std::int64_t samples = 0;  ///< 0 if a guest has ended the epoch instead.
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
  /// From the next step on.
  void reshape(const Shape& shape) { shape_ = shape; }

  /// Collective. Throws Error, before any weight changes, if a loss or gradient is not finite.
  [[nodiscard]] StepOutcome run(Feed& feed);

  // For the model's training_step.
  void set_loss_weight(double weight) { loss_weight_ = weight; }
  void manual_backward(int optimizer, const at::Tensor& loss, bool retain_graph) {
    updates_->manual_backward(optimizer, loss, loss_weight_, retain_graph);
  }
  void manual_step(int optimizer) { updates_->manual_step(optimizer); }
  [[nodiscard]] double share_of_loss() { return updates_->share_of_loss(loss_weight_); }
  void average_gradients() { updates_->average_gradients(); }

 private:
  [[nodiscard]] ControlBlock::Sizes sizes() const {
    return {0, buffers_->count(), shape_.most_slots};
  }
  [[nodiscard]] std::vector<at::Tensor> list_buffers() const;
  [[nodiscard]] std::unique_ptr<BufferSync> sync_buffers() const;
  [[nodiscard]] std::unique_ptr<Updates> choose_updates();
  void follow_model();
  void follow_buffers();
  /// Nothing at the step's end. Sets `is_abandoned` if the model ends the epoch there.
  [[nodiscard]] std::optional<MicroBatch> next_batch(Feed& feed, bool& is_abandoned);
  void begin_pass(const StepShape& shape);
  void run_micro_batch(MicroBatch& micro);
  [[nodiscard]] at::Tensor forward(MicroBatch& micro);
  void exchange(const Feed& feed, std::int64_t slots);
  void compare_weights(bool had_samples);
  void read_control_block(StepOutcome& outcome);

  StepParts parts_;
  StepPlan plan_;
  Shape shape_;
  Recorder& recorder_;
  Requests& requests_;
  std::unique_ptr<BufferSync> buffers_;
  OptimizerSet optimizers_;
  std::unique_ptr<Updates> updates_;
  std::unique_ptr<SyncBatchNorm> sync_batch_norm_;
  BatchNormLayers batch_norms_;
  double loss_weight_ = 0;  // Of the micro-batch under way: its samples, until the model says.
  std::uint64_t exchanges_ = 0;
};

}  // namespace lockstep
