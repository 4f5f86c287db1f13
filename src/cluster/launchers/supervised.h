#pragma once
#include <optional>

#include "cluster/plan/plan.h"

namespace lockstep {

/// The variables that give a supervisor's child the place of `rank` in `plan`.
[[nodiscard]] Environment describe_supervised_rank(const LaunchPlan& plan, const Topology& rank);

/// The plan that they describe, without its job; nothing if no supervisor started this process.
[[nodiscard]] std::optional<LaunchPlan> read_supervised_rank(const Environment& env);

}  // namespace lockstep
