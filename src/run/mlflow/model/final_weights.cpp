#include "run/mlflow/model/final_weights.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "run/checkpoints/shipped_weights.h"
#include "run/files/summary.h"
#include "run/io/file_io.h"

namespace lockstep::mlflow {
namespace {

constexpr std::uint64_t kMostJsonBytes = std::uint64_t{100} << 20U;

/// Reads the header alone, since the tensors may be large.
std::map<std::string, std::string> metadata_of(const Path& path) {
  const InputFile file(path);
  std::uint64_t size = 0;
  const std::string start = file.read(sizeof size);
  std::memcpy(&size, start.data(), start.size());
  const std::string header =
      file.read(start.size() + std::min(size, kMostJsonBytes)).substr(start.size());
  const nlohmann::json json = parse_shallow_json(header);
  std::map<std::string, std::string> metadata;
  for (const auto& item : json_member(json, "__metadata__").items()) {
    if (item.value().is_string()) metadata[item.key()] = item.value().get<std::string>();
  }
  return metadata;
}

}  // namespace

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
  weights.metadata = metadata_of(weights.file);
  return weights;
}

}  // namespace lockstep::mlflow
