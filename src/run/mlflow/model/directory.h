#pragma once
#include <string>
#include <string_view>
#include <vector>

#include "run/mlflow/client.h"
#include "run/mlflow/model/final_weights.h"

/// A model in MLflow's format: a directory with the weights and an MLmodel file.
namespace lockstep::mlflow {

/// The text of classifier.py.
[[nodiscard]] std::string_view classifier_loader();

/// Whether that loader knows the network. Any other is defined only by its program's code.
[[nodiscard]] bool has_python_loader(const FinalWeights& weights);

/// The files of the directory `path` among the run's artifacts. MLmodel is the last, so that an
/// upload that was cut short is no model.
[[nodiscard]] std::vector<Artifact> model_directory(const std::string& run_id,
                                                    const std::string& path,
                                                    const FinalWeights& weights);

}  // namespace lockstep::mlflow
