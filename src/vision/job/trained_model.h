#pragma once
#include <optional>
#include <string>

#include "vision/models/model_source.h"

namespace lockstep::vision {

/// The model that `predict` and `test` are given.
struct NamedModel {
  std::string name;
  Path script;

  /// Whether it is a file or a directory on this host, with a model of timm's.
  [[nodiscard]] bool is_of_timm() const;
};

struct TrainedModel {
  ModelCard card;
  std::optional<ModelSource> source;  ///< On rank 0 alone.
};

/// Collective. Throws UsageError.
[[nodiscard]] TrainedModel find_trained_model(const NamedModel& model, Trainer& trainer);

}  // namespace lockstep::vision
