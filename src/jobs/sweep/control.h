#pragma once
#include <vector>

#include "base/os/environment.h"
#include "jobs/sweep/trials/trial.h"

/// What any process may do with a sweep that has been started.
namespace lockstep::sweep {

/// Brings the trials' files up to date with the back end, and returns whether any trial is still
/// waiting or running there. Requires the sweep directory's lock.
[[nodiscard]] bool update_trials(const Plan& plan, const Environment& env);

/// While this file exists, the process that runs a sweep starts no more trials.
[[nodiscard]] Path cancel_marker(const Plan& plan);

// The commands `status`, `wait`, `cancel` and `logs`.
void show_status(const Path& directory, bool as_json, const Environment& env);
/// Returns the sweep's exit status.
[[nodiscard]] int wait_for(const Path& directory, const Environment& env);
void cancel(const Path& directory);
/// Each line starts with its trial's number.
void show_logs(const Path& directory, bool follow, const Environment& env);

}  // namespace lockstep::sweep
