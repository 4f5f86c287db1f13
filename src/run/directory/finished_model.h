#pragma once
#include <cstdint>
#include <optional>

#include "options/settings.h"
#include "run/directory/start.h"

namespace lockstep {

/// What a fit is about to do.
struct FitIntent {
  StartKind kind = StartKind::kFresh;
  std::int64_t first_step = 0;
  std::optional<std::int64_t> planned_steps{};
};

/// A fit ends by replacing model.safetensors. That loses nothing if it starts from a checkpoint of
/// this run that is at least as far. Otherwise this throws UsageError if the fit trains something
/// else or less, and else copies the finished run's results aside.
void protect_finished_model(const Path& run_dir, const FitIntent& fit, const Settings& settings);

}  // namespace lockstep
