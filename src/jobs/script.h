#pragma once
#include <functional>
#include <string>

#include "jobs/plan/plan.h"

/// The parts of a job's shell text that back ends share. All are pure, and throw UsageError.
namespace lockstep::jobs {

/// Names the directory under which a Trainer makes its default run directory.
inline constexpr const char* kRunRootVariable = "LOCKSTEP_RUN_ROOT";

/// The shell text for ${{`kind`.`name`}}, where `kind` is "inputs" or "outputs", and `value` is
/// what the job declares for that name.
using Place = std::function<std::string(const std::string& kind, const std::string& name,
                                        const std::string& value)>;

/// The job's command as a line of shell. Only the inputs and outputs that it declares are replaced.
[[nodiscard]] std::string command_text(const Job& job, const Place& place);

/// The same where the job sees this machine's files.
[[nodiscard]] std::string command_text(const Plan& plan);

/// Keeps the words of `line` from a launcher that would read something into them. Arguments that
/// are appended still reach the program.
[[nodiscard]] std::string hidden_from_launcher(const std::string& line);

/// Lines that activate the conda environment, export the variables and run the set-up commands.
[[nodiscard]] std::string setup_text(const Plan& plan);

}  // namespace lockstep::jobs
