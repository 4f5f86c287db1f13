#pragma once
#include <cstddef>
#include <string>
#include <vector>

#include "run/mlflow/client.h"
#include "run/mlflow/model/final_weights.h"

namespace lockstep::mlflow {

/// Makes a run's weights a version of a registered model, once. Each version has an artifact
/// directory of its own, so training the run further never changes an earlier version.
class Registration {
 public:
  /// `run_hash` tells this training's weights from another's of the same step.
  Registration(Run run, std::string name, FinalWeights weights, const std::string& run_hash);

  /// The same text for the same name and weights.
  [[nodiscard]] const std::string& identity() const { return identity_; }

  /// Uploads the model and then registers it. Returns a sentence that says what was registered.
  /// Throws as Client does, and a later call goes on from there.
  [[nodiscard]] std::string complete(Client& client);

 private:
  [[nodiscard]] std::string find_or_create(Client& client);

  Run run_;
  std::string name_;
  FinalWeights weights_;
  std::string identity_;
  std::string path_;
  std::vector<Artifact> files_;
  std::size_t uploaded_ = 0;
};

}  // namespace lockstep::mlflow
