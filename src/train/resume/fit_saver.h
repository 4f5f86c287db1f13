#pragma once
#include <chrono>
#include <functional>
#include <optional>

#include "train/step/optimizer_set.h"

namespace lockstep {

/// Takes a fit's checkpoints: decides with the other ranks when, and gathers what goes in.
class FitSaver {
 public:
  /// What only the loop knows.
  struct Probes {
    std::function<std::optional<StreamPlace>()> stream_place;  ///< Nothing for a dataset.
    std::function<double()> samples_per_second;
  };
  FitSaver(detail::Context& context, Checkpointer& checkpoints, OptimizerSet& optimizers,
           const RunRecord& record, Probes probes);

  /// Collective. `scheduled`: the options ask for one at this position.
  void save_if_due(const Decision& decision, bool scheduled, std::optional<double> score);
  /// Collective. For requests that no later step will carry.
  void save_as_requested();
  /// From now on, saves this in place of what on_save_checkpoint gives.
  void freeze_hook_state(NamedTensors state) { hook_state_ = std::move(state); }

 private:
  using Clock = std::chrono::steady_clock;

  void save(const Decision& decision, bool in_run, std::optional<double> score);
  [[nodiscard]] Snapshot capture();

  detail::Context& context_;
  Checkpointer& checkpoints_;
  OptimizerSet& optimizers_;
  const RunRecord& record_;
  Probes probes_;
  std::optional<NamedTensors> hook_state_;
  Clock::time_point last_save_ = Clock::now();
};

}  // namespace lockstep
