#include "run/mlflow/model/final_weights.h"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "run/files/json_file.h"
#include "run/io/file_io.h"
#include "base/json.h"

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

nlohmann::json summary_of(const Path& run_dir) {
  const Path file = run_dir / "summary.json";
  return exists(file) ? parse_shallow_json(read_file(file, kMostJsonBytes)) : nlohmann::json();
}

}  // namespace

std::string finished_run_hash(const Path& run_dir) {
  const nlohmann::json summary = summary_of(run_dir);
  if (json_member(summary, "status") != "finished" || !exists(run_dir / kModelFile)) return {};
  return json_line(json_member(summary, "weights_sha256"));
}

FinalWeights final_weights(const Path& run_dir) {
  FinalWeights weights{.file = run_dir / kModelFile,
                       .step = json_count(json_member(summary_of(run_dir), "step")).value_or(0)};
  weights.metadata = metadata_of(weights.file);
  return weights;
}

}  // namespace lockstep::mlflow
