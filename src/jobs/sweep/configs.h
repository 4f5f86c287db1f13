#pragma once
#include <lockstep/job.h>

#include <optional>
#include <string>
#include <vector>

#include "jobs/sweep/trials/trial.h"

/// The config files that a sweep's trials read. Results from before and after a change to one of
/// them cannot be compared.
namespace lockstep::sweep {

/// Where the relative paths in `job`'s command lead, from the working directory.
[[nodiscard]] Path program_directory(const Job& job);

/// The files that `words` give to a flag such as --config, or that are named like config files,
/// and the config files that those name in turn. `job` says where its inputs are.
[[nodiscard]] ConfigDigests find_configs(const std::vector<std::string>& words, const Job& job);

/// Those of the plan's command and of all its values.
[[nodiscard]] ConfigDigests find_configs(const Plan& plan, const Job& job);

/// Throws UsageError if a file that one of `with_results`, trials of `stored`, has read is not the
/// same in `asked`.
void require_same_configs(const Plan& stored, const std::vector<Trial>& with_results,
                          const Plan& asked, const Job& job);

/// Why no trial may start now, if one of the plan's files has changed since the sweep started.
[[nodiscard]] std::optional<std::string> config_change(const Plan& plan);

}  // namespace lockstep::sweep
