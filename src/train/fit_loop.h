#pragma once
#include <lockstep/metrics.h>

#include "train/evaluator.h"
#include "train/fit_inputs.h"
#include "train/resume/checkpointer.h"
#include "train/runtime/interruption.h"

namespace lockstep {

/// What a fit works with. All must outlive it.
struct FitParts {
  const Rank& rank;
  Model& model;
  Position& position;
  PhaseTracker& phases;
  HookRunner& hooks;
  MetricLog& log;
  Evaluator& evaluator;
  RunDirectory& run;
  InterruptionWatch& interruptions;
  ProgressBar* progress = nullptr;
};

/// The same on every rank.
struct FitOutcome {
  Interruption interruption;  ///< If set, the fit has stopped for it, and was saved if it may be.
  bool took_a_step = false;
  Path best_checkpoint;
  Path last_checkpoint;
};

/// Collective. Moves the run on to its next fit, and reads the checkpoint that it starts from.
struct FitStart {
  FitStart(const FitParts& parts, const Retention& retention, const Path& ckpt_path);

  Checkpointer checkpoints;
  std::optional<Snapshot> snapshot;
};

/// Collective. Trains the model from `start` until it ends or is interrupted. The plan's limits are
/// read again after each hook; its accumulation and the training data's size as each epoch begins.
[[nodiscard]] FitOutcome run_fit(const FitParts& parts, const FitPlan& plan,
                                 const FitInputs& inputs, FitStart& start);
/// The same, from the start that `inputs` lead to.
[[nodiscard]] FitOutcome run_fit(const FitParts& parts, const FitPlan& plan,
                                 const FitInputs& inputs);

}  // namespace lockstep
