#pragma once
#include <lockstep/data.h>

#include <cstdint>

#include "train/hook.h"
#include "train/phase_tracker.h"
#include "train/rank.h"

namespace lockstep {

class Model;

/// Calls a model's hooks under the watchdog's eye, with random numbers that are alike on all ranks.
class HookRunner {
 public:
  HookRunner(const Rank& rank, Model& model, PhaseTracker& phases, const Position& position)
      : rank_(rank), model_(model), phases_(phases), position_(position) {}

  void call(Hook hook) { call(hook, position_.step); }
  /// For the hooks that a resume repeats, and that must then draw the same numbers.
  void call(Hook hook, std::int64_t moment);

  [[nodiscard]] NamedTensors save_state();
  void load_state(const NamedTensors& state);

 private:
  const Rank& rank_;
  Model& model_;
  PhaseTracker& phases_;
  const Position& position_;
};

}  // namespace lockstep
