#pragma once
#include <lockstep/callbacks.h>
#include <lockstep/logger.h>

#include <memory>
#include <optional>
#include <vector>

#include "run/terminal/progress.h"
#include "train/api/trainer_setup.h"
#include "train/metrics/metric_log.h"
#include "train/phase_tracker.h"
#include "train/rank.h"
#include "train/runtime/runtime.h"

namespace lockstep::detail {

class TrainerCall;

/// What a Trainer keeps from one call to the next. The loops never see it.
class TrainerState {
 public:
  explicit TrainerState(TrainerSetup found)
      : setup(std::move(found)),
        collectives(setup.runtime.group()),
        rank{setup.runtime.group(),        collectives,
             setup.runtime.generators(),   setup.runtime.device(),
             setup.runtime.cpus().threads, setup.options.seed.value_or(0)},
        phases(rank.link(), setup.run, position),
        log(rank.group, setup.run) {
    if (rank.is_main() && setup.options.enable_progress_bar) progress.emplace(stdout_is_terminal());
    phases.enter("the program's own code", false);
  }

  /// What earlier calls have done.
  struct History {
    std::int64_t calls = 0;  ///< Of fit, validate, test and predict.
    bool has_fitted = false;
    bool took_a_step = false;
    std::string init_weights_sha256;  ///< Once they are loaded.
  };

  TrainerSetup setup;
  CollectiveScheduler collectives;
  const Rank rank;
  Position position;
  PhaseTracker phases;
  MetricLog log;
  std::optional<ProgressBar> progress;
  std::vector<std::shared_ptr<Callback>> callbacks;
  std::vector<std::shared_ptr<Logger>> loggers;
  History history;
  TrainerCall* call = nullptr;  ///< The one under way.
};

}  // namespace lockstep::detail
