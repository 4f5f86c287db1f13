#pragma once
#include <optional>
#include <string>

#include "jobs/plan/plan.h"

namespace lockstep::jobs {

/// A batch script leaves its exit status in this file of the state directory. An array's element
/// adds a dot and its index.
inline constexpr const char* kExitStatusFile = "exit-status";
/// In an elastic job, what its ranks ended with.
inline constexpr const char* kRanksStatusFile = "status-of-ranks";

/// The batch script. `own_script` is the text of --template. A pure function; throws UsageError.
[[nodiscard]] std::string slurm_script(const Plan& plan,
                                       const std::optional<std::string>& own_script = {});

}  // namespace lockstep::jobs
