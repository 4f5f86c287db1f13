#pragma once
#include <lockstep/options.h>

#include <map>
#include <optional>
#include <string>

#include "vision/job/train_flags.h"
#include "vision/models/model_source.h"

namespace lockstep::vision {

/// The weights that a job begins with: a checkpoint's, pretrained ones, or --init-weights.
struct StartingPoint {
  bool resumes = false;
  std::optional<ModelCard> card;          ///< Of those weights, if they have one.
  std::optional<ModelSource> pretrained;  ///< To be loaded. Never set on a resume.
  /// Hyperparameters that tell which pretrained weights and TorchScript module these are, so that
  /// a resume with others is refused.
  std::map<std::string, std::string> identity;
};

/// Fetches the pretrained weights, if the job has any. Throws UsageError unless they fit it.
[[nodiscard]] std::optional<ModelSource> find_pretrained(const Job& job);

/// For rank 0, with the Trainer's options. `run_dir` is empty if nothing is written. A resume needs
/// neither the network nor the files that the run began with. Throws UsageError.
[[nodiscard]] StartingPoint find_starting_point(const Job& job, const TrainerOptions& options,
                                                const Path& run_dir);

}  // namespace lockstep::vision
