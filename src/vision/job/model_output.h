#pragma once
#include <optional>

#include "run/files/output_file.h"

namespace lockstep::vision {

/// --model-output: a folder that gets the weights that a run ships, as model.safetensors.
class ModelOutput {
 public:
  /// Call before training. Unless forced, throws UsageError if the folder has a model that is not
  /// this run's. Throws Error if it cannot be written.
  ModelOutput(Path folder, Path run_dir, bool force);

  /// Copies the weights, and says which they are. Throws Error.
  void write() const;

 private:
  Path folder_;
  Path run_dir_;
  std::optional<OutputFile> file_;  ///< Unset if the folder is the run directory itself.
};

}  // namespace lockstep::vision
