#pragma once
#include <lockstep/metrics.h>

#include "train/evaluator.h"
#include "train/fit_inputs.h"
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

/// Collective. Trains the model from its start or its checkpoint until it ends or is interrupted.
/// The plan's limits, and the training data's size, are read again as each epoch begins.
[[nodiscard]] FitOutcome run_fit(const FitParts& parts, const FitPlan& plan,
                                 const FitInputs& inputs);

}  // namespace lockstep
