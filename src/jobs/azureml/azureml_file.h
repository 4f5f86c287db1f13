#pragma once
#include <string>
#include <vector>

#include "jobs/plan/plan.h"

namespace lockstep::jobs {

/// Where a value starts in a command: in which word, and after how many of its characters.
struct ArgumentPlace {
  std::size_t index = 0;
  std::size_t offset = 0;
};

/// The values of --run-dir that name no input or output.
[[nodiscard]] std::vector<ArgumentPlace> run_dir_arguments(const std::vector<std::string>& words);

/// The YAML of a command job, for version 2 of Azure ML's CLI. Throws UsageError.
[[nodiscard]] std::string azureml_job_file(const Plan& plan);

/// az's flags for the workspace: from the options, and else from their config.json or the one that
/// Azure's SDK would find from `work_dir`. What neither gives is left to az's own defaults.
/// Throws UsageError.
[[nodiscard]] std::vector<std::string> workspace_flags(const AzureMlOptions& options,
                                                       const Path& work_dir);

}  // namespace lockstep::jobs
