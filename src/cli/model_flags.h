#pragma once
#include <lockstep/flags.h>
#include <lockstep/options.h>

#include "vision/job/trained_model.h"

/// The flags that `predict` and `test` share.
namespace lockstep::cli {

inline void add_model_flags(Flags& flags, vision::NamedModel& model, bool& skip_bad_images) {
  flags.add("model", model.name,
            "A run directory, a checkpoint, a weights file or a name on huggingface.co");
  flags.add("model-file", model.script,
            "The TorchScript module, if the model was trained from one");
  flags.add("skip-bad-images", skip_bad_images, "Leave out and list the files that cannot be read");
}

inline void add_rank_flags(Flags& flags, TrainerOptions& options, double& timeout) {
  const auto ranks = [&](const char* name, auto& variable, const char* help) {
    return flags.add(name, variable, help).group("Ranks");
  };
  ranks("accelerator", options.accelerator, "auto: GPUs if any is visible")
      .choices({"auto", "cpu", "gpu"});
  ranks("devices", options.devices, "Ranks a node; unset: as launched").at_least(1);
  ranks("num-nodes", options.num_nodes, "Nodes; unset: as launched").at_least(1);
  ranks("backend", options.backend, "How ranks talk").choices({"auto", "gloo", "mpi"});
  ranks("launcher", options.launcher, "none turns detection off").choices({"auto", "none"});
  ranks("batch-size", options.batch_size, "Images a batch on each rank; unset: 64").at_least(1);
  ranks("threads", options.threads, "Compute threads a rank").at_least(1);
  ranks("num-workers", options.num_workers, "Loader threads a rank; negative: one for each CPU");
  ranks("timeout", timeout, "Seconds that a rank may go without progress").above(0);
}

}  // namespace lockstep::cli
