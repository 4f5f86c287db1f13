#pragma once
#include <string>
#include <vector>

#include "jobs/plan.h"

namespace lockstep::jobs {

/// The YAML of a command job, for version 2 of Azure ML's CLI. Throws UsageError.
[[nodiscard]] std::string azureml_job_file(const Plan& plan);

/// az's flags for the workspace: from the options, and else from their config.json or the one that
/// Azure's SDK would find from `work_dir`. What neither gives is left to az's own defaults.
/// Throws UsageError.
[[nodiscard]] std::vector<std::string> workspace_flags(const AzureMlOptions& options,
                                                       const Path& work_dir);

}  // namespace lockstep::jobs
