#include "jobs/sweep/trials/pool.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>

#include "jobs/array.h"
#include "jobs/plan/plan.h"

namespace lockstep::sweep {
namespace {

/// A long sweep must outlast a short outage of Azure's API.
constexpr int kMostFailedPolls = 5;

bool is_remote(const Plan& plan) { return plan.on == "azureml"; }

std::vector<Path> list_directory(const Path& directory) {
  std::error_code none;
  return {std::filesystem::directory_iterator(directory, none), {}};
}

/// Moves what a remote trial wrote to where a local one would have written it. An earlier start may
/// have got further, so what it wrote is set aside.
void take_outputs(const Path& job_dir, const Path& run_dir) {
  const std::vector<Path> starts = job_directories(run_dir);
  for (const Path& entry : list_directory(job_dir / "outputs" / jobs::kRunsOutput)) {
    const Path target = run_dir / entry.filename();
    if (std::ranges::count(starts, target) > 0) continue;
    if (exists(target)) {
      make_directories(job_dir / "replaced");
      rename(target, job_dir / "replaced" / entry.filename());
    }
    rename(entry, target);
  }
}

}  // namespace

Job trial_job(const Plan& plan, Job job, std::size_t trial) {
  job.command = plan.command_for(trial, plan.command,
                                 is_remote(plan) ? "${{outputs.runs}}" : plan.run_dir(trial));
  job.job_name = fmt::format("{}-{}", plan.name, trial);
  if (job.azureml.experiment.empty()) job.azureml.experiment = plan.name;
  job.job_dir = next_job_directory(plan.run_dir(trial));
  return job;
}

Pool::Pool(const Plan& plan) : plan_(plan), trials_(read_trials(plan)) {
  for (const Trial& trial : trials_) {
    if (trial.status == Status::kRunning) running_.push_back({TrialWatch(plan, trial.number)});
  }
}

void Pool::start(std::size_t trial, const Job& job) {
  Job own = trial_job(plan_, job, trial);
  own.job_dir = begin_trial(plan_, trial);
  try {
    submit(own);
  } catch (const Error&) {
    write_trial(plan_, trials_.at(trial));
    throw;
  }
  running_.push_back({TrialWatch(plan_, trial)});
  trials_.at(trial) = running_.back().watch.trial();
}

std::optional<Exit> Pool::exit_of(Running& running) const {
  const Path& job_dir = running.watch.job_dir();
  if (!jobs::is_job_directory(job_dir)) return Exit{.status = 1, .cancelled = true};
  const auto now = Clock::now();
  if (now < running.next_poll) return std::nullopt;
  if (is_remote(plan_)) {  // Each question starts az, which takes seconds.
    running.next_poll =
        now + std::clamp<Clock::duration>((now - running.since) / 5, std::chrono::seconds(1),
                                          std::chrono::minutes(1));
  }
  JobStatus status;
  try {
    status = job_status(job_dir);
    if (status.ended() && is_remote(plan_)) status = wait_for_job(job_dir);
    running.failed_polls = 0;
  } catch (const Error&) {
    if (++running.failed_polls > kMostFailedPolls) throw;
    return std::nullopt;
  }
  if (!status.ended()) return std::nullopt;
  if (is_remote(plan_)) take_outputs(job_dir, job_dir.parent_path());
  return Exit{.status = status.exit_status,
              .cancelled = status.state == JobStatus::State::kCancelled,
              .detail = status.detail};
}

void Pool::stop(Running& running) {
  if (std::exchange(running.cancelled, true)) return;
  if (jobs::is_job_directory(running.watch.job_dir())) cancel_job(running.watch.job_dir());
}

bool Pool::poll() {
  const std::size_t before = running_.size();
  for (auto running = running_.begin(); running != running_.end();) {
    TrialWatch& watch = running->watch;
    const std::optional<Exit> exit = exit_of(*running);
    if (exit) {
      watch.end(*exit);
    } else {
      watch.look();
      if (watch.trial().status == Status::kPruned) stop(*running);
    }
    trials_.at(watch.trial().number) = watch.trial();
    running = exit ? running_.erase(running) : std::next(running);
  }
  return running_.size() < before;
}

void Pool::cancel() {
  for (Running& running : running_) stop(running);
}

}  // namespace lockstep::sweep
