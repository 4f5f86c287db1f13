#include "run/mlflow/model/final_weights.h"

#include "base/json.h"
#include "run/checkpoints/shipped_weights.h"
#include "run/files/summary.h"
#include "run/weights/safetensors.h"

namespace lockstep::mlflow {

std::string finished_run_hash(const Path& run_dir) {
  const std::optional<RunSummary> summary = read_summary(run_dir);
  if (!summary || summary->status != "finished" || !exists(run_dir / kModelFile)) return {};
  return json_line(summary->weights_sha256);
}

FinalWeights final_weights(const Path& run_dir) {
  FinalWeights weights{.file = run_dir / kModelFile,
                       .step = read_summary(run_dir).value_or(RunSummary{}).step};
  if (const auto best = best_before_early_stop(run_dir)) {
    weights = {.file = best->directory / model_file_name, .step = best->step, .are_best = true};
  }
  weights.metadata = read_safetensors_metadata(weights.file);
  return weights;
}

}  // namespace lockstep::mlflow
