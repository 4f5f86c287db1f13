#pragma once
#include <lockstep/weights.h>

#include <string>

#include "vision/models/model_card.h"

namespace lockstep::vision {

/// Trained weights on this host's disk, and what they are for.
struct ModelSource {
  Path path;
  ModelCard card;
  std::string prefix;  ///< Before every tensor's name, as "model." in a Lightning checkpoint.
  std::string which;   ///< As "step 20, the run's final weights"; empty if that is not known.
};

/// `name` is a run (see shipped_weights), a checkpoint, a weights file or, if there is no such
/// path, a model on the hub.
/// Weights that lockstep did not write must be a ResNet's; a config.json of timm's beside them
/// gives their preprocessing, which is otherwise torchvision's. Throws UsageError, or Error if a
/// download fails.
[[nodiscard]] ModelSource find_model(const std::string& name);

enum class Head : std::uint8_t { kLoad, kLeave };

/// Throws UsageError, listing the tensors that do not fit.
void load_model(torch::nn::Module& model, const ModelSource& source, Head head);

}  // namespace lockstep::vision
