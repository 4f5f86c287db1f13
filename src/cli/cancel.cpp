#include <lockstep/job.h>

#include "base/console.h"
#include "cli/commands.h"
#include "cli/job_directories.h"
#include "jobs/describe.h"

namespace lockstep::cli {

int run_cancel(const std::vector<std::string>& arguments) {
  const auto records = named_jobs(
      "cancel", "Asks jobs to stop. A Trainer saves first, so its run can be resumed.", arguments);
  for (const JobOrSweep& named : records) {
    if (const Path* const directory = std::get_if<Path>(&named)) {
      sweep::cancel(*directory);
      continue;
    }
    const auto& record = std::get<jobs::JobRecord>(named);
    const JobStatus status = job_status(record.directory);
    if (status.ended() && !status.may_go_on) {
      console::info(jobs::describe_job(record) +
                    " has already ended: " + jobs::describe_status(status));
      continue;
    }
    cancel_job(record.directory);
    console::info("Asked " + jobs::describe_job(record) + " to stop");
  }
  return 0;
}

}  // namespace lockstep::cli
