#pragma once
#include "train/fit_inputs.h"
#include "train/model.h"
#include "train/rank.h"
#include "train/resume/snapshot.h"

/// What a fit is, as its checkpoints record it. Every function here is collective.
namespace lockstep {

class OptimizerSet;
struct FitPlan;

/// Checks what can be checked before any checkpoint is read, and returns the source to train on.
/// Throws UsageError.
[[nodiscard]] DataSource& check_fit_inputs(const Rank& rank, const Model& model,
                                           const FitPlan& plan, const FitInputs& inputs);

/// For a fit from step 0: loads the initial weights, gives all ranks rank 0's, and returns what the
/// record is to say of them.
[[nodiscard]] std::string start_afresh(const Rank& rank, const Model& model,
                                       const InitialWeights& weights);

void record_batching(RunRecord& record, const Batching& batching, const DataSource& train);

/// The parts of the record that no step changes.
[[nodiscard]] RunRecord describe_fit(const Rank& rank, const Model& model, const FitPlan& plan,
                                     const FitInputs& inputs, const Batching& batching,
                                     const OptimizerSet& optimizers);

/// Throws UsageError, with nothing on disk touched, if `record` would train otherwise than `start`
/// did, in a way that was not accepted. Else completes it with the run's past.
void continue_record(RunRecord& record, const Snapshot& start, const Rank& rank, const Model& model,
                     const FitPlan& plan, const InitialWeights& weights);

}  // namespace lockstep
