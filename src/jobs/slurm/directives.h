#pragma once
#include <chrono>
#include <string>

#include "jobs/plan/plan.h"

/// What a job asks of sbatch. Flags beat a template's #SBATCH lines and sbatch's variables. All are
/// pure functions, and throw UsageError.
namespace lockstep::jobs {

/// The #SBATCH lines of a script that lockstep writes.
[[nodiscard]] std::string sbatch_header(const Plan& plan);

/// The same, laid over `own`: the comments and #SBATCH lines at the top of a template.
[[nodiscard]] std::string sbatch_header(const Plan& plan, const std::string& own);

/// The variables to run sbatch with, and so those of the job.
[[nodiscard]] Environment sbatch_environment(const Plan& plan);

/// How long before its time limit the job asks to be signalled.
[[nodiscard]] std::chrono::seconds signal_lead(const Job& job);

}  // namespace lockstep::jobs
