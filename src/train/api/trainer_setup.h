#pragma once
#include <lockstep/flags.h>
#include <lockstep/options.h>

#include <set>
#include <string>

#include "options/settings.h"
#include "run/loggers/tracking_setup.h"

namespace lockstep {

class RunDirectory;
class Runtime;

/// What a Trainer's constructor finds out, together with the other ranks.
struct TrainerSetup {
  Runtime& runtime;
  RunDirectory& run;
  TrainerOptions options;  ///< With the seed, the run directory and what was inherited.
  Settings settings;       ///< As they are recorded.
  std::set<std::string> set_in_code;
  bool init_weights_given = false;   ///< Rather than inherited.
  std::string earlier_init_weights;  ///< On rank 0: those of the run's last start.
};

/// Collective. Joins the job, takes the run directory, completes the options from its record, and
/// seeds LibTorch. The variables of `flags` may be set too. Throws UsageError.
[[nodiscard]] TrainerSetup set_up_trainer(TrainerOptions given, const Flags& flags);

/// Says how the job is laid out, and where the run is kept.
void announce(const Runtime& runtime, const TrainerOptions& options);

[[nodiscard]] TrackingSetup tracking_setup(const Runtime& runtime, const TrainerOptions& options,
                                           const Settings& settings,
                                           std::vector<std::shared_ptr<Logger>> loggers);

}  // namespace lockstep
