#pragma once
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "jobs/sweep/plan.h"
#include "jobs/sweep/trials/reports.h"

namespace lockstep::sweep {

/// In the leaderboard's order.
enum class Status : std::uint8_t { kFinished, kPruned, kRunning, kInterrupted, kPending, kFailed };

[[nodiscard]] std::string_view status_name(Status status);

/// The contents of a trial's trial.json. It has one writer at a time: whoever watches the trial.
struct Trial {
  std::size_t number = 0;
  Status status = Status::kPending;
  std::optional<Report> result{};      ///< The newest, while it runs.
  std::vector<double> rungs{};         ///< Its best value up to each rung that it has reached.
  std::string cause{};                 ///< Why it was pruned or interrupted, or failed.
  std::optional<std::int64_t> seed{};  ///< That a lockstep program trained with.

  /// It is never run again.
  [[nodiscard]] bool done() const {
    return status == Status::kFinished || status == Status::kPruned;
  }
  /// It does not run again before the sweep is started anew.
  [[nodiscard]] bool ended() const { return done() || status == Status::kFailed; }
};

// Both of these mask the secrets in the cause.

/// A trial with no file is pending. Throws UsageError for a damaged file.
[[nodiscard]] Trial read_trial(const Plan& plan, std::size_t number);
[[nodiscard]] std::vector<Trial> read_trials(const Plan& plan);
/// Replaces the file atomically. Throws Error.
void write_trial(const Plan& plan, const Trial& trial);

/// Every start of a trial, and every job array of a sweep, has a directory of its own: job-1,
/// job-2 and so on. Those in `parent`, oldest first.
[[nodiscard]] std::vector<Path> job_directories(const Path& parent);
[[nodiscard]] Path next_job_directory(const Path& parent);

}  // namespace lockstep::sweep
