#pragma once
#include <string>
#include <vector>

#include "jobs/sweep/request.h"

/// A sweep on Slurm: one job array, whose elements keep the sweep's files themselves.
namespace lockstep::sweep {

/// The word after `lockstep sweep` with which an element's batch script calls `run_element`.
inline constexpr const char* kElementWord = "--array-element";

/// The script for these trials.
[[nodiscard]] std::string render_trials(const Request& request,
                                        const std::vector<std::size_t>& trials);
/// Marks them pending and submits them. Requires the sweep directory's lock.
void submit_trials(const Request& request, const std::vector<std::size_t>& trials);

/// Records the fate of trials whose elements ended without doing so. Returns whether any element
/// is still pending or running. Requires the sweep directory's lock.
[[nodiscard]] bool update_array_trials(const Plan& plan, const Environment& env);

/// Runs and watches one trial: `words` are the sweep's directory, the trial's number, and the
/// command to which its arguments are added. Returns the element's exit status.
[[nodiscard]] int run_element(const std::vector<std::string>& words, const Environment& env);

}  // namespace lockstep::sweep
