#pragma once
#include <lockstep/options.h>

#include "train/plan.h"
#include "train/runtime/host.h"

/// From the options as users give them to what the runtime and the loops take. All pure functions.
namespace lockstep {

[[nodiscard]] inline bool keeps_no_files(const TrainerOptions& options) {
  return options.barebones || options.fast_dev_run > 0;
}

/// With fast_dev_run or barebones, what those stand for; otherwise `options` as they are.
[[nodiscard]] TrainerOptions expand_fast_dev_run(TrainerOptions options);

/// For dp and ddp2: turns a node's batch size into a rank's or, where it does not divide, into the
/// job's. Throws UsageError for dp on several nodes.
void split_batch_in_nodes(TrainerOptions& options, int world_size, int nodes);

[[nodiscard]] RuntimeOptions resolve_runtime(const TrainerOptions& options);
[[nodiscard]] BatchRequest resolve_batches(const TrainerOptions& options);
/// Throws UsageError for a monitor whose direction is not known.
[[nodiscard]] CheckpointPlan resolve_checkpoints(const TrainerOptions& options);
// `cpus` are those granted to this rank.
[[nodiscard]] EvaluationPlan resolve_evaluation(const TrainerOptions& options, int cpus,
                                                bool on_gpu = false);
[[nodiscard]] FitPlan resolve_fit(const TrainerOptions& options, int cpus, bool on_gpu = false);

}  // namespace lockstep
