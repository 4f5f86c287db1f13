#pragma once
#include <chrono>

#include "jobs/sweep/trials/line_reader.h"
#include "jobs/sweep/trials/outcome.h"
#include "jobs/sweep/trials/printed.h"

namespace lockstep::sweep {

/// Records that a trial is about to start, and returns the job directory for that start.
[[nodiscard]] Path begin_trial(const Plan& plan, std::size_t number);

/// Follows the newest start of one trial through its files, and keeps its trial.json. It neither
/// starts nor stops anything, so it can also take over a trial whose watcher has died.
class TrialWatch {
 public:
  /// `plan` must outlive this. `echo`, if given, gets each line of output.
  TrialWatch(const Plan& plan, std::size_t number, TextSink echo = {});

  /// Takes in what is new, and judges the trial at each rung that it has reached. Once its status
  /// is kPruned, the caller should stop it. Cheap enough to call many times a second.
  void look();

  /// Call once, when all of its processes have ended.
  void end(const Exit& exit);

  /// For a finished trial, after the plan's direction has changed.
  void recount_rungs();

  [[nodiscard]] const Trial& trial() const { return trial_; }
  [[nodiscard]] const Path& job_dir() const { return job_dir_; }

 private:
  using Clock = std::chrono::steady_clock;

  void add_line(std::string_view line);
  /// Notes the value at the next rung, if the trial has got there.
  bool reach_rung();
  void prune_if_poor();

  const Plan* plan_;
  Trial trial_;
  Path job_dir_;
  Reports reports_;
  LineReader output_;
  TextSink echo_;
  ErrorLine error_line_;
  Clock::time_point next_look_{};
  Clock::time_point next_write_{};
};

}  // namespace lockstep::sweep
