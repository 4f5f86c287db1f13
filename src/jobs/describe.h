#pragma once
#include <lockstep/job.h>

#include <string>

#include "base/os/environment.h"
#include "jobs/record.h"

namespace lockstep::jobs {

/// "Slurm job 12 (train)".
[[nodiscard]] std::string describe_job(const JobRecord& record);

/// "pending (Resources)", "finished" or "failed with exit status 3".
[[nodiscard]] std::string describe_status(const JobStatus& status);

/// What `lockstep status` prints: the job, and then the runs among its outputs.
[[nodiscard]] std::string format_job_status(const Path& job_dir, bool json);

/// Writes the job's output to standard output; with `follow`, until the job has ended.
void print_job_log(const Path& job_dir, bool follow, const Environment& env);

}  // namespace lockstep::jobs
