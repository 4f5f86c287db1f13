#include <lockstep/error.h>

#include <algorithm>

#include "base/console.h"
#include "cli/commands.h"
#include "jobs/array.h"
#include "jobs/describe.h"
#include "jobs/sweep/control.h"
#include "options/command.h"
#include "run/terminal/follow.h"
#include "run/terminal/progress_text.h"
#include "run/terminal/run_view.h"

namespace lockstep::cli {

int run_logs(const std::vector<std::string>& arguments) {
  bool follow = false;
  int rank = 0;
  Flags flags("Prints a run's or a submitted job's log, from its first start on.");
  flags.add("follow", follow, "Or -f. Go on, through restarts, until the run ends");
  flags.add("rank", rank, "Whose log, in a run directory").at_least(0);
  const std::string usage = "lockstep logs [-f] [--rank N] RUN_DIR|JOB_DIR|SWEEP_DIR";
  std::vector<std::string> words = arguments;
  std::replace(words.begin(), std::ranges::find(words, "--"), std::string("-f"),
               std::string("--follow"));
  std::vector<std::string> names;
  if (parse_command(usage, words, flags, &names) == ParseOutcome::kAnswered) return 0;
  if (names.size() != 1) throw UsageError("logs takes one directory", usage);

  console::keep_stdout_clean();
  if (follow) await_directory(names[0]);
  if (sweep::is_sweep_directory(names[0]) && !flags.given("rank")) {
    sweep::show_logs(names[0], follow, current_environment());
    return 0;
  }
  if (jobs::is_job_directory(names[0]) && !flags.given("rank")) {
    jobs::print_job_log(names[0], follow, current_environment());
    return 0;
  }
  check_run_directory(names[0]);
  read_run_log(names[0], rank, follow, to_standard_output);
  if (follow) {
    // A rank that was killed could not write why.
    const RunState state = read_run_state(current_fit(names[0]));
    console::info("run " + printable(describe_state(state)));
    if (state.summary && !state.summary->error.empty()) console::info(state.summary->error);
  }
  return 0;
}

}  // namespace lockstep::cli
