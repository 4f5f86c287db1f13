#pragma once
#include <chrono>
#include <functional>
#include <optional>

#include "train/resume/checkpointer.h"
#include "train/runtime/requests.h"
#include "train/step/step_parts.h"

namespace lockstep {

class OptimizerSet;

/// Takes a fit's checkpoints: decides with the other ranks when, and gathers what goes in.
class FitSaver {
 public:
  /// What only the loop knows.
  struct Probes {
    std::function<RunRecord()> record;          ///< As of now.
    std::function<NamedTensors()> epoch_state;  ///< Collective.
    std::function<void(Seconds)> on_saved;      ///< Told how long a save held training up.
  };
  FitSaver(const StepParts& parts, CheckpointPlan plan, Checkpointer& checkpoints,
           OptimizerSet& optimizers, Requests& requests, Probes probes);

  /// Collective. `scheduled`: the limits ask for one at this position.
  void save_if_due(const Decision& decision, bool scheduled, std::optional<double> score);
  /// Collective. For requests that no later step will carry.
  void save_as_requested();

  /// Collective. Runs `validate`, which returns false if it was interrupted. Its end hooks have
  /// then not undone what its start hook did, such as swapping in averaged weights, so the model
  /// is put back, and later saves hold the state from before.
  bool undo_if_interrupted(const std::function<bool()>& validate);

 private:
  using Clock = std::chrono::steady_clock;

  void save(const Decision& decision, bool in_run, std::optional<double> score,
            bool is_interim = false);
  [[nodiscard]] Snapshot capture();
  void watch_clock();

  StepParts parts_;
  CheckpointPlan plan_;
  Checkpointer& checkpoints_;
  OptimizerSet& optimizers_;
  Requests& requests_;
  Probes probes_;
  std::optional<NamedTensors> state_before_validation_;
  Seconds stall_;  // How long the last save held training up.
  Clock::time_point last_save_ = Clock::now();
};

}  // namespace lockstep
