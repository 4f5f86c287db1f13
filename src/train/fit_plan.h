#pragma once
#include <optional>

#include "train/step/optimizer_set.h"

namespace lockstep {

/// Collective. Checks what can be checked before any checkpoint is read, and returns the source to
/// train on. Throws UsageError.
[[nodiscard]] Source& check_fit_inputs(detail::Context& context, const Sources& train,
                                       const Sources& validation);

/// The parts of a run's record that no step changes. Throws UsageError, with nothing on disk
/// touched, if the run would train otherwise than `start` did.
[[nodiscard]] RunRecord describe_run(const detail::Context& context, const Sources& train,
                                     const Batching& batching, const OptimizerSet& optimizers,
                                     const std::optional<Snapshot>& start);

}  // namespace lockstep
