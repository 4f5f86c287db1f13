#pragma once
#include <cstdint>
#include <map>
#include <string>

#include "base/os/files.h"
#include "run/files/layout.h"

namespace lockstep::mlflow {

inline constexpr const char* kModelFile = run_file::kModel;

/// The weights that a finished run stands for.
struct FinalWeights {
  Path file{};  ///< In the safetensors format.
  std::int64_t step = 0;
  bool are_best = false;  ///< The run stopped early, and these are better than its last.
  std::map<std::string, std::string> metadata{};
};

/// summary.json's hash of the last weights, in JSON, which changes if training goes on. Empty
/// unless the directory holds a finished run and its model. Throws UsageError.
[[nodiscard]] std::string finished_run_hash(const Path& run_dir);

/// Requires a finished run. Throws Error if the weights cannot be read.
[[nodiscard]] FinalWeights final_weights(const Path& run_dir);

}  // namespace lockstep::mlflow
