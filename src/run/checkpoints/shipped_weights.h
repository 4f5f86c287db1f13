#pragma once
#include <cstdint>
#include <optional>
#include <string>

#include "run/checkpoints/catalog.h"
#include "run/weights/weights.h"

namespace lockstep {

/// The weights that a run hands on: to `predict`, `export`, --model-output and the model registry.
struct ShippedWeights {
  Path path;  ///< Their file, which for a run is safetensors with the module's metadata.
  std::optional<std::int64_t> step;
  std::string why;  ///< As "the run's final weights"; empty if the source was not a run.
  Weights weights;

  /// As "step 20, the run's final weights". Empty if the source tells neither.
  [[nodiscard]] std::string describe() const;
};

/// The best checkpoint's weights if the run stopped early; otherwise its final ones or, until it
/// has finished, its newest. `run_dir` may be any other source of `open_weights` too, which then
/// stands for itself. Reads and verifies the weights. Throws UsageError.
[[nodiscard]] ShippedWeights shipped_weights(const Path& run_dir);

/// The best checkpoint, if the run stopped early and has trained past it. Reads only manifests.
[[nodiscard]] std::optional<CatalogEntry> best_before_early_stop(const Path& run_dir);

}  // namespace lockstep
