#pragma once
#include <lockstep/data.h>
#include <lockstep/metrics.h>
#include <lockstep/state.h>

#include <string>

namespace lockstep {

class Trainer;
namespace detail {
class TrainerCall;
}

/// What modules and callbacks have in common. Every hook runs on every rank, callbacks before the
/// module, so a hook may call the Trainer's collectives.
class Hooks {
 public:
  virtual ~Hooks() = default;

  virtual void setup(Stage /*stage*/) {}
  /// Runs after an exception too. The other ranks may then be anywhere, so the Trainer's
  /// collectives throw, unless the exception is Stopped.
  virtual void teardown(Stage /*stage*/) {}
  virtual void on_fit_start() {}
  virtual void on_fit_end() {}
  virtual void on_train_start() {}
  virtual void on_train_end() {}
  virtual void on_train_epoch_start() {}
  virtual void on_train_epoch_end() {}
  /// These three run once an optimizer step, however many micro-batches this rank has in it.
  virtual void on_train_batch_start() {}
  /// `grad()` holds the mean gradient of all ranks, not yet clipped; under zero2 and fsdp, nothing.
  virtual void on_before_optimizer_step() {}
  virtual void on_train_batch_end() {}
  virtual void on_validation_epoch_start() {}
  virtual void on_validation_epoch_end() {}
  /// Trainer::metrics() now has all of the pass's values.
  virtual void on_validation_end() {}
  virtual void on_test_epoch_start() {}
  virtual void on_test_epoch_end() {}
  virtual void on_test_end() {}
  /// The moment to act on Trainer::monitored(): after each scheduled validation and each epoch
  /// end, or once after both where they coincide.
  virtual void on_monitor() {}

  /// Rank 0's state is the one that is stored, and all ranks get it back. This also runs before
  /// each scheduled validation, in case that is interrupted.
  virtual void on_save_checkpoint(State& /*state*/) {}
  /// On a resume this runs before the start hooks and again after them, so that they can read the
  /// state but not reset it.
  virtual void on_load_checkpoint(const State& /*state*/) {}

 protected:
  /// These throw Error unless a Trainer is running this object.
  [[nodiscard]] Trainer& trainer() const;

  /// Adds to a metric. Never communicates, so ranks may log different names.
  void log(const std::string& name, double value, const LogOptions& options = {});
  /// Each element of a tensor with dimensions counts once: `log("accuracy", guess == target)`.
  void log(const std::string& name, const at::Tensor& values, const LogOptions& options = {});

  /// [H, W], [C, H, W] or a grid of [N, C, H, W], with 1, 3 or 4 channels, in bytes or in reals
  /// from 0 to 1. Of these two calls, only rank 0's first with a name at a step counts.
  void log_image(const std::string& name, const at::Tensor& image);
  void log_text(const std::string& name, const std::string& text);

  /// In a step: keeps one row of `values` for each sample of the batch.
  void collect(const std::string& name, const at::Tensor& values);
  /// In an epoch-end hook: the rows of all ranks, in dataset order.
  [[nodiscard]] at::Tensor collected(const std::string& name, int dataloader_idx = 0) const;

 private:
  friend class Module;
  friend class Callback;
  friend class detail::TrainerCall;
  [[nodiscard]] detail::TrainerCall& running_call() const;

  detail::TrainerCall* running_call_ = nullptr;
};

}  // namespace lockstep
