#pragma once
#include <lockstep/job.h>

#include <chrono>
#include <list>
#include <vector>

#include "jobs/sweep/trials/trial_watch.h"

namespace lockstep::sweep {

/// The job that runs one trial locally or on Azure ML. `job` is the sweep's.
[[nodiscard]] Job trial_job(const Plan& plan, Job job, std::size_t trial);

/// The running trials of a sweep in which each is a job of its own. Only the holder of the sweep
/// directory's lock may have one.
class Pool {
 public:
  /// Takes over the trials that an earlier process left running. `plan` must outlive this.
  explicit Pool(const Plan& plan);

  /// Throws what the back end throws, and leaves the trial as it was.
  void start(std::size_t trial, const Job& job);
  /// Follows the running trials, and stops those that are pruned. Returns whether any has ended.
  bool poll();
  /// Asks all to save and stop.
  void cancel();

  [[nodiscard]] std::size_t running() const { return running_.size(); }
  /// All of the sweep's, in order of their numbers.
  [[nodiscard]] const std::vector<Trial>& trials() const { return trials_; }

 private:
  using Clock = std::chrono::steady_clock;
  struct Running {
    TrialWatch watch;
    bool cancelled = false;
    Clock::time_point since = Clock::now();
    Clock::time_point next_poll{};
    int failed_polls = 0;
  };

  [[nodiscard]] std::optional<Exit> exit_of(Running& running) const;
  static void stop(Running& running);

  const Plan& plan_;
  std::vector<Trial> trials_;
  std::list<Running> running_;
};

}  // namespace lockstep::sweep
