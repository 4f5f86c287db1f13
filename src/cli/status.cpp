#include <lockstep/error.h>

#include "base/console.h"
#include "cli/commands.h"
#include "jobs/array.h"
#include "jobs/describe.h"
#include "jobs/sweep/control.h"
#include "options/command.h"
#include "run/terminal/follow.h"
#include "run/terminal/run_view.h"

namespace lockstep::cli {
namespace {

void list_runs(const std::vector<Path>& directories, bool json) {
  std::vector<RunView> runs;
  for (const Path& directory : directories) {
    RunView run = view_run(current_fit(directory));
    for (auto& [name, points] : run.curves)
      points = std::vector{points.back()};  // Else all add up.
    if (json) to_standard_output(format_status_json(run) + '\n');
    runs.push_back(std::move(run));
  }
  if (!json) to_standard_output(format_run_list(runs) + '\n');
}

}  // namespace

int run_status(const std::vector<std::string>& arguments) {
  bool json = false;
  Flags flags(
      "Shows whether a run or a submitted job is alive, how far it is, and the time left. Given a "
      "directory that holds runs, lists them.");
  flags.add("json", json, "Print one line of JSON for each");
  const std::string usage = "lockstep status [--json] RUN_DIR|JOB_DIR|SWEEP_DIR";
  std::vector<std::string> names;
  if (parse_command(usage, arguments, flags, &names) == ParseOutcome::kAnswered) return 0;
  if (names.size() != 1) throw UsageError("status takes one directory", usage);

  if (sweep::is_sweep_directory(names[0])) {
    sweep::show_status(names[0], json, current_environment());
    return 0;
  }
  if (jobs::is_job_directory(names[0])) {
    to_standard_output(jobs::format_job_status(names[0], json) + '\n');
    return 0;
  }
  if (const std::vector<Path> found = find_runs(names[0]);
      !found.empty() && !is_run_directory(names[0])) {
    list_runs(found, json);
    return 0;
  }
  check_run_directory(names[0]);
  const RunView run = view_run(current_fit(names[0]));
  for (const std::string& problem : run.problems) console::warn(problem);
  to_standard_output((json ? format_status_json(run) : format_status(run)) + '\n');
  return 0;
}

}  // namespace lockstep::cli
