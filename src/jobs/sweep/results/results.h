#pragma once
#include <vector>

#include "jobs/sweep/trials/trial.h"

namespace lockstep::sweep {

/// Rewrites leaderboard.csv and best.sh from the trials' files, and returns the trials, ranked.
/// Any number of processes may call it together. If it cannot write, it only warns: the trials'
/// own files hold all of it.
std::vector<Trial> publish(const Plan& plan);

/// Prints the table, the best trial's command, and what is left to do. `trials` are ranked.
void show_results(const Plan& plan, const std::vector<Trial>& trials, bool active);

/// For a sweep that has ended: 0 if some trial finished, and every other was pruned or failed.
[[nodiscard]] int exit_status(const std::vector<Trial>& trials);

}  // namespace lockstep::sweep
