#include <lockstep/job.h>

#include "base/console.h"
#include "cli/commands.h"
#include "cli/job_directories.h"
#include "jobs/array.h"
#include "jobs/describe.h"

namespace lockstep::cli {

int run_wait(const std::vector<std::string>& arguments) {
  const auto records = named_jobs(
      "wait",
      "Waits for jobs to end, through any requeues, and downloads their outputs from Azure ML.\n"
      "Exits with the status of the first that did not finish. Ctrl-C leaves the jobs running.",
      arguments);
  int exit_status = 0;
  for (const JobOrSweep& named : records) {
    if (const Path* const directory = std::get_if<Path>(&named)) {
      const int result = sweep::wait_for(*directory, current_environment());
      if (exit_status == 0) exit_status = result;
      continue;
    }
    const auto& record = std::get<jobs::JobRecord>(named);
    const JobStatus status = wait_for_job(record.directory);
    const std::string line = jobs::describe_job(record) + ": " + jobs::describe_status(status);
    if (status.state == JobStatus::State::kFinished) {
      console::info(line);
    } else {
      const Path log = jobs::job_log(record.directory);
      console::error(jobs::is_there(log) ? line + "\n  its output is in " + log.string() : line);
    }
    if (exit_status == 0) exit_status = status.exit_status;
  }
  return exit_status;
}

}  // namespace lockstep::cli
