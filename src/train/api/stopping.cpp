#include "train/api/stopping.h"

#include <fmt/format.h>

#include "train/fit_loop.h"
#include "train/runtime/requests.h"
#include "train/runtime/runtime.h"

namespace lockstep {

void stop_fit(Runtime& runtime, const TrainerOptions& options, const FitOutcome& outcome,
              std::int64_t step, bool took_a_step) {
  const bool resumable = options.enable_checkpointing;
  runtime.stop(outcome.interruption, resumable && took_a_step,
               fmt::format("stopped {} at step {}; {}", outcome.interruption.reason(), step,
                           resumable ? fmt::format("saved {}, from which --run-dir {} resumes",
                                                   outcome.last_checkpoint.string(),
                                                   options.run_dir.string())
                                     : "checkpointing is off, so nothing was saved"));
}

void stop_evaluation(Runtime& runtime, bool took_a_step) {
  const Interruption interruption =
      Requests(runtime.interruptions()).agree(runtime.link()).interruption;
  runtime.stop(interruption, took_a_step,
               "stopped " + interruption.reason() + " during evaluation");
}

}  // namespace lockstep
