#pragma once
#include <lockstep/trainer.h>

#include <functional>
#include <optional>

#include "train/api/module_model.h"
#include "train/api/trainer_state.h"
#include "train/evaluator.h"
#include "train/fit_controls.h"
#include "train/fit_inputs.h"
#include "train/sync/batch_gather.h"

namespace lockstep::detail {

/// One call of fit, validate, test or predict. While it lives, the module and the callbacks can
/// reach it.
class TrainerCall {
 public:
  /// Throws Error if the Trainer is in a call already.
  TrainerCall(Trainer& trainer, TrainerState& state, Module& module, DataModule& data);
  TrainerCall(const TrainerCall&) = delete;
  TrainerCall& operator=(const TrainerCall&) = delete;
  ~TrainerCall();

  // Each sets everything up, runs its loop and tears down.
  [[nodiscard]] FitResult fit(const Path& ckpt_path);
  [[nodiscard]] Metrics measure(Stage stage, const Path& ckpt_path);
  [[nodiscard]] at::Tensor predict(const Path& ckpt_path);

  // For hooks and steps.
  [[nodiscard]] Trainer& trainer() const { return trainer_; }
  [[nodiscard]] Module& module() const { return model_.module(); }
  /// Null outside a fit.
  [[nodiscard]] FitControls* controls() const { return model_.controls(); }
  [[nodiscard]] Recorder& recorder() const { return state_.log.recorder(); }
  void hide_from_progress(const std::string& metric) const;
  /// Calls `encode` only if this is the one to be kept.
  void log_media(const std::string& name, bool is_image,
                 const std::function<std::string()>& encode);
  [[nodiscard]] at::Tensor gather_batch(const at::Tensor& rows);
  [[nodiscard]] bool is_sanity_checking() const { return evaluator_.is_sanity_checking(); }
  /// An exception is on its way out, and the other ranks may be anywhere.
  [[nodiscard]] bool has_failed() const { return has_failed_; }

 private:
  /// `body` gets the checkpoint to use.
  void run_stage(Stage stage, const Path& ckpt_path, const std::function<void(const Path&)>& body);
  void set_up(Stage stage);
  void tear_down(Stage stage);
  [[nodiscard]] InitialWeights initial_weights();
  /// Takes the checkpoint's weights, or else rank 0's, for a pass over `sources`.
  [[nodiscard]] DataSources begin_evaluation(const Sources& sources, const Path& ckpt_path);
  [[nodiscard]] Batching evaluation_batching() const;
  [[nodiscard]] ProgressBar* progress() const;

  Trainer& trainer_;
  TrainerState& state_;
  const TrainerOptions& options_;
  DataModule& data_;
  ModuleModel model_;
  HookRunner hooks_;
  Evaluator evaluator_;
  std::optional<BatchGather> batch_gather_;                           // Under dp and ddp2.
  std::map<std::pair<std::string, bool>, std::int64_t> media_steps_;  // The latest of each.
  bool has_failed_ = false;
};

}  // namespace lockstep::detail
