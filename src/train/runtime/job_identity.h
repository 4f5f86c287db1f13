#pragma once
#include <string>

#include "base/os/environment.h"
#include "base/os/files.h"
#include "cluster/plan/plan.h"
#include "options/settings.h"

namespace lockstep {

/// Equal on all ranks of one start of one job.
[[nodiscard]] std::string job_token(const LaunchPlan& plan, const Environment& env);

/// The options on which all ranks must agree, a line each. Paths and resources may differ by host.
[[nodiscard]] std::string options_fingerprint(const Settings& settings);

/// New for each job, and the same across its requeues and restarts.
[[nodiscard]] Path default_run_directory(const LaunchPlan& plan, const Settings& settings);

}  // namespace lockstep
