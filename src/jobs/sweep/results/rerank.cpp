#include "jobs/sweep/results/rerank.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include "base/console.h"
#include "base/text.h"
#include "jobs/sweep/results/parent_run.h"
#include "jobs/sweep/trials/trial_watch.h"

namespace lockstep::sweep {

void rerank(const Plan& plan, bool active) {
  const char* const before = plan.maximize ? "lowest" : "highest";
  if (active) {
    throw UsageError(
        fmt::format("this sweep is still running for the {} {}, so it cannot be ranked again",
                    before, plan.metric),
        "`lockstep cancel` and `lockstep wait` for its directory, then run this command again");
  }
  std::int64_t reopened = 0;
  for (Trial& trial : read_trials(plan)) {
    if (trial.rungs.empty()) continue;
    if (trial.status == Status::kFinished) {
      TrialWatch(plan, trial.number).recount_rungs();
      continue;
    }
    trial.rungs.clear();  // It is judged anew when it goes on.
    if (trial.status == Status::kPruned) {
      trial.status = Status::kInterrupted;
      trial.cause = fmt::format("pruned while the {} was taken for the best", before);
      ++reopened;
    }
    write_trial(plan, trial);
  }
  reopen_parent_run(plan);
  console::info(fmt::format(
      "This sweep was ranked by the {} {}, and is now ranked by the {}.{}", before, plan.metric,
      plan.best_end(),
      reopened > 0 ? fmt::format(" Halving's cut of {} is undone.", count_of(reopened, "trial"))
                   : ""));
}

}  // namespace lockstep::sweep
