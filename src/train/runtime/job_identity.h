#pragma once
#include <string>

#include "base/net/credentials.h"
#include "base/os/environment.h"
#include "base/os/files.h"
#include "cluster/plan/plan.h"
#include "options/settings.h"

namespace lockstep {

/// How the ranks of this start of this job know each other. `directory` is the run's.
[[nodiscard]] Credentials rank_credentials(const LaunchPlan& plan, const Environment& env,
                                           const Path& directory);

/// The options on which all ranks must agree, a line each. Paths and resources may differ by host.
[[nodiscard]] std::string options_fingerprint(const Settings& settings);

/// New for each job, and the same across its requeues and restarts.
[[nodiscard]] Path default_run_directory(const LaunchPlan& plan, const Settings& settings,
                                         const std::string& program, const Environment& env);

}  // namespace lockstep
