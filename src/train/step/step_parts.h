#pragma once
#include "train/hook_runner.h"
#include "train/model.h"
#include "train/plan.h"

namespace lockstep {

/// What a step works with. All must outlive it.
struct StepParts {
  const Rank& rank;
  Model& model;
  PhaseTracker& phases;
  HookRunner& hooks;
  const Position& position;
};

}  // namespace lockstep
