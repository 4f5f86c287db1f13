#include <lockstep/error.h>

#include "base/console.h"
#include "cli/commands.h"
#include "jobs/array.h"
#include "jobs/describe.h"
#include "jobs/sweep/control.h"
#include "options/command.h"
#include "run/terminal/run_view.h"

namespace lockstep::cli {

int run_status(const std::vector<std::string>& arguments) {
  bool json = false;
  Flags flags("Shows whether a run or a submitted job is alive, how far it is, and the time left.");
  flags.add("json", json, "Print one line of JSON");
  const std::string usage = "lockstep status [--json] RUN_DIR|JOB_DIR|SWEEP_DIR";
  std::vector<std::string> names;
  if (parse_command(usage, arguments, flags, &names) == ParseOutcome::kAnswered) return 0;
  if (names.size() != 1) throw UsageError("status takes one directory", usage);

  if (sweep::is_sweep_directory(names[0])) {
    sweep::show_status(names[0], json, current_environment());
    return 0;
  }
  if (jobs::is_job_directory(names[0])) {
    console::info(jobs::format_job_status(names[0], json));
    return 0;
  }
  check_run_directory(names[0]);
  const RunView run = view_run(current_fit(names[0]));
  for (const std::string& problem : run.problems) console::warn(problem);
  console::info(json ? format_status_json(run) : format_status(run));
  return 0;
}

}  // namespace lockstep::cli
