#include "jobs/sweep/trials/trial_watch.h"

#include <fmt/format.h>

#include <cmath>

#include "jobs/array.h"
#include "run/files/layout.h"

namespace lockstep::sweep {
namespace {

/// Progress is only for show, and each write is a sync on a shared file system.
constexpr std::chrono::seconds kBetweenProgressWrites{2};
/// A long metrics.csv is read less often, so that watching takes at most 2% of a core.
constexpr int kRestPerWork = 50;
constexpr std::chrono::seconds kLongestRest{10};

Path newest_job_directory(const Path& run_dir) {
  const std::vector<Path> all = job_directories(run_dir);
  return all.empty() ? next_job_directory(run_dir) : all.back();
}

}  // namespace

Path begin_trial(const Plan& plan, std::size_t number) {
  const Path run_dir = plan.run_dir(number);
  // Or its error would be taken for the cause of this start's failure.
  if (!Reports(run_dir, plan.metric).ending().error.empty()) remove(run_dir / run_file::kSummary);
  Path job_dir = next_job_directory(run_dir);
  make_directories(job_dir);
  Trial trial = read_trial(plan, number);
  trial.status = Status::kRunning;
  trial.cause.clear();
  write_trial(plan, trial);
  return job_dir;
}

TrialWatch::TrialWatch(const Plan& plan, std::size_t number, TextSink echo)
    : plan_(&plan),
      trial_(read_trial(plan, number)),
      job_dir_(newest_job_directory(plan.run_dir(number))),
      reports_(plan.run_dir(number), plan.metric),
      output_(jobs::job_log(job_dir_)),
      echo_(std::move(echo)) {
  for (const Path& earlier : job_directories(plan.run_dir(number))) {
    if (earlier == job_dir_) break;
    LineReader(jobs::job_log(earlier)).read([&](std::string_view line) {
      reports_.add_line(as_shown(line));
    });
    reports_.restart();
  }
}

void TrialWatch::add_line(std::string_view line) {
  if (echo_) echo_(line);
  const std::string shown = as_shown(line);
  reports_.add_line(shown);
  error_line_.add_line(shown);
}

bool TrialWatch::reach_rung() {
  if (!plan_->halving) return false;
  const std::size_t needed = plan_->halving->reports_at(trial_.rungs.size());
  if (reports_.all().size() < needed) return false;
  // Its best so far: a high learning rate makes single validations noisy, and often wins in the
  // end.
  double best = reports_.all()[needed - 1].value;
  for (std::size_t i = 0; i < needed && std::isfinite(best); ++i) {
    if (is_better(reports_.all()[i].value, best, plan_->maximize)) best = reports_.all()[i].value;
  }
  trial_.rungs.push_back(best);
  return true;
}

void TrialWatch::prune_if_poor() {
  // Written first: of two trials that arrive together, at least one then sees the other.
  write_trial(*plan_, trial_);
  const std::size_t rung = trial_.rungs.size() - 1;
  std::vector<double> rivals;
  for (const Trial& other : read_trials(*plan_)) {
    if (other.number != trial_.number && other.rungs.size() > rung) {
      rivals.push_back(other.rungs[rung]);
    }
  }
  const double value = trial_.rungs.back();
  const std::size_t place = place_among(value, rivals, plan_->maximize);
  if (std::isfinite(value) && place <= plan_->halving->places(rivals.size())) return;
  trial_.status = Status::kPruned;
  trial_.cause = fmt::format("place {} of {} at report {}, with {:.6g}", place, rivals.size() + 1,
                             plan_->halving->reports_at(rung), value);
  write_trial(*plan_, trial_);
}

void TrialWatch::look() {
  output_.read([this](std::string_view line) { add_line(line); });
  const auto start = Clock::now();
  if (start < next_look_) return;
  reports_.refresh();
  next_look_ =
      start + std::min<Clock::duration>(kLongestRest, kRestPerWork * (Clock::now() - start));
  if (reports_.all().empty()) return;

  const Report& newest = reports_.all().back();
  if (start >= next_write_ && (!trial_.result || trial_.result->step != newest.step)) {
    trial_.result = newest;
    write_trial(*plan_, trial_);
    next_write_ = start + kBetweenProgressWrites;
  }
  while (trial_.status == Status::kRunning && reach_rung()) prune_if_poor();
}

void TrialWatch::end(const Exit& exit) {
  output_.read_to_end([this](std::string_view line) { add_line(line); });
  reports_.refresh();
  trial_ = conclude(trial_, plan_->metric, exit, reports_.ending(), error_line_.text());
  // Later trials are measured against one that ended too quickly to be judged.
  while (trial_.status == Status::kFinished && reach_rung()) {
  }
  write_trial(*plan_, trial_);
  trial_ = read_trial(*plan_, trial_.number);  // With the secrets in its cause masked.
}

void TrialWatch::recount_rungs() {
  output_.read_to_end([this](std::string_view line) { add_line(line); });
  reports_.refresh();
  trial_.rungs.clear();
  while (reach_rung()) {
  }
  write_trial(*plan_, trial_);
}

}  // namespace lockstep::sweep
