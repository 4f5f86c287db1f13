#pragma once
#include <cstdint>
#include <string>
#include <vector>

#include "jobs/sweep/trials/trial.h"

/// A sweep's results as text, with secrets masked. Pure functions.
namespace lockstep::sweep {

/// Finished trials, best first; then in the order of Status, so that failures are last. A trial
/// that was cut short never ranks above one that was not, whatever its value.
[[nodiscard]] std::vector<Trial> ranked(const Plan& plan, std::vector<Trial> trials);

// The rest take the trials as `ranked` returns them.

/// Null if no trial has finished.
[[nodiscard]] const Trial* best_of(const std::vector<Trial>& trials);

[[nodiscard]] std::string leaderboard_csv(const Plan& plan, const std::vector<Trial>& trials);

/// A header and at most `most_rows` rows. Running and failed trials are the last to be left out.
[[nodiscard]] std::vector<std::string> leaderboard_table(const Plan& plan,
                                                         const std::vector<Trial>& trials,
                                                         std::size_t most_rows);

/// "6 trials: 4 finished, 1 running, 1 failed".
[[nodiscard]] std::string tally(const std::vector<Trial>& trials);

/// One line on a trial whose status has changed.
[[nodiscard]] std::string status_line(const Plan& plan, const Trial& trial);

enum class Secrets : std::uint8_t { kMasked, kInClear };

/// The shell command that runs `trial` again, from the plan's working directory and into a new run
/// directory.
[[nodiscard]] std::string reproducing_command(const Plan& plan, const Trial& trial,
                                              Secrets secrets = Secrets::kMasked);

}  // namespace lockstep::sweep
