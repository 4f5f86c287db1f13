#pragma once
#include <lockstep/job.h>

#include <vector>

#include "base/os/environment.h"
#include "jobs/sweep/trials/trial.h"

/// The MLflow run under which a sweep's trials are nested. Trouble with the server is only ever a
/// warning.
namespace lockstep::sweep {

/// If the trials will have a server, makes the run or reopens the one in `plan`, notes it there,
/// and names it in `job`'s variables.
void begin_parent_run(Plan& plan, Job& job, Environment env);

/// Makes the next `finish_parent_run` send the results again.
void reopen_parent_run(const Plan& plan);

/// Gives the run its status, the best result and the leaderboard, once for each start of the
/// sweep. While the back end is `active`, waits until no trial can run any more. `trials` are
/// ranked.
void finish_parent_run(const Plan& plan, const std::vector<Trial>& trials, bool active,
                       const Environment& env);

}  // namespace lockstep::sweep
