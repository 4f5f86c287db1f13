#include <lockstep/error.h>
#include <lockstep/job.h>

#include <algorithm>

#include "base/console.h"
#include "cli/commands.h"
#include "jobs/describe.h"
#include "jobs/local/local_runner.h"
#include "jobs/plan/job_flags.h"
#include "jobs/shell.h"
#include "options/command.h"

namespace lockstep::cli {

int run_submit(const std::vector<std::string>& arguments) {
  if (!arguments.empty() && arguments.front() == jobs::kRunnerFlag) {
    return jobs::run_local_job({arguments.begin() + 1, arguments.end()}, current_environment());
  }
  Job job;
  bool dry_run = false;
  Flags flags(
      "Submits one job of any program, and prints its directory for `lockstep status`, `logs`,\n"
      "`wait` and `cancel`. Flags for other back ends than the chosen one are passed over.");
  flags.add("dry-run", dry_run, "Print the script or job file, and submit nothing");
  flags.add("job-dir", job.job_dir,
            "For its script, log and outputs. Unset: a new one under jobs/");
  jobs::add_job_flags(flags, job);
  std::vector<std::string> command;
  if (parse_command("lockstep submit [FLAGS] -- PROGRAM [ARGUMENTS...]", arguments, flags,
                    &command) == ParseOutcome::kAnswered) {
    return 0;
  }
  if (!std::equal(command.rbegin(), command.rend(), arguments.rbegin())) {
    throw UsageError("flags follow the program's name, and may be its own",
                     "put submit's flags first, then --, then the program and its own flags");
  }
  if (!command.empty()) job.command = std::move(command);
  if (dry_run) {
    write_all(STDOUT_FILENO, render_job(job), "standard output");
    return 0;
  }

  const Path directory = submit(job);
  const Path nearby = std::filesystem::proximate(directory);
  const std::string shown = *nearby.begin() == ".." ? directory : nearby;
  const jobs::JobRecord record = jobs::read_record(directory);
  console::keep_stdout_clean();
  console::info("Submitted " + jobs::describe_job(record));
  if (!record.url.empty()) console::info("  in the studio: " + record.url);
  console::info("  to follow it: lockstep logs -f " + jobs::shell_word(shown));
  write_all(STDOUT_FILENO, shown + "\n", "standard output");
  return 0;
}

}  // namespace lockstep::cli
