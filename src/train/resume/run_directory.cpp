#include "train/resume/run_directory.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <fstream>
#include <limits>

#include "base/console.h"
#include "base/os/environment.h"
#include "base/version.h"
#include "cluster/supervisor/signals.h"
#include "run/files/run_state.h"
#include "run/loggers/run_tracker.h"
#include "train/resume/run_record.h"

namespace lockstep {
namespace {

constexpr double kDrainSeconds = 10;

/// Whether it was written.
bool write_failed_summary(const Path& directory, RunSummary summary, const std::string& cause,
                          bool replace) noexcept {
  try {
    if (!is_directory(directory) || (!replace && exists(directory / "summary.json"))) return false;
    summary.status = "failed";
    summary.error = cause;
    write_summary(directory, summary);
    return true;
  } catch (const std::exception& error) {
    console::record(error.what());  // The first cause must stay the last word.
    return false;
  }
}

/// The directory's own name, with that of a further fit after it.
std::string run_name(const Path& root, const Path& fit) {
  const Path name = directory_name(root);
  return fit == root ? name : name / fit.filename();
}

RunStatus status_of(const RunSummary& summary, bool fit_began) {
  if (summary.status == "finished") return RunStatus::kFinished;
  if (summary.status == "stopped") return RunStatus::kStopped;
  if (fit_began) return RunStatus::kFailed;  // The program caught what fit threw.
  const PendingSignals signals = pending_signals();
  return signals.stop != 0 || signals.requeue != 0 ? RunStatus::kStopped : RunStatus::kFinished;
}

}  // namespace

RunDirectory::RunDirectory(Path root, int rank, int world_size)
    : root_(std::move(root)),
      rank_(rank),
      path_(root_),
      summary_{.world_size = world_size},
      tracker_(std::make_unique<RunTracker>()) {
  if (writes()) lock_.emplace(root_);
}

RunDirectory::~RunDirectory() = default;

void RunDirectory::configure(TrackingSetup setup) { tracker_->configure(std::move(setup)); }

void RunDirectory::open_log() {
  if (root_.empty()) return;
  const Path logs = root_ / "logs";
  const std::string name = fmt::format("rank-{}.log", rank_);
  try {
    make_directories(logs);
    if (exists(logs / name)) {
      make_directories(logs / "earlier");
      std::ofstream(logs / "earlier" / name, std::ios::app) << std::ifstream(logs / name).rdbuf();
      remove(logs / name);
    }
    console::open_log(logs / name, fmt::format("host {} pid {} rank {} lockstep {}", host_name(),
                                               ::getpid(), rank_, version()));
  } catch (const std::exception&) {
    if (rank_ == 0) throw;  // Other hosts need not have this directory.
  }
}

Path RunDirectory::path() const {
  const std::scoped_lock lock(mutex_);
  return path_;
}

void RunDirectory::next_fit() {
  if (++fits_ == 1 || root_.empty()) return;
  tracker_->finalize(status_of(summary_, begun_));
  const std::scoped_lock lock(mutex_);
  path_ = root_ / fmt::format("fit-{}", fits_);
  begun_ = false;
  csv_.reset();
}

void RunDirectory::begin(const Position& position, std::int64_t seed, const Settings& settings) {
  {
    const std::scoped_lock lock(mutex_);
    begun_ = true;
    summary_ = {
        .resumed_from_step = position.step, .seed = seed, .world_size = summary_.world_size};
    if (writes()) {
      make_directories(path_);
      if (position.step == 0 && exists(path_ / "model.safetensors")) {
        console::warn(
            path_.string() +
            " has a model but no checkpoint, so training starts afresh and will replace it");
      }
      if (is_directory(path_ / "checkpoints") &&
          ::access((path_ / "checkpoints").c_str(), W_OK) != 0) {
        throw_file_error("write", path_ / "checkpoints");
      }
      write_hparams(path_, settings);
      remove(path_ / "summary.json");  // It would speak for this start if that were killed.
      csv_.reset();
      if (exists(path_ / "metrics.csv")) {
        csv_ = std::make_shared<MetricsCsv>(path_ / "metrics.csv", position.step);
      }
    }
  }
  set_position(position);
  if (writes()) tracker_->begin_fit(path_, run_name(root_, path_), position.step, settings);
}

void RunDirectory::set_position(const Position& position) {
  const std::scoped_lock lock(mutex_);
  summary_.step = position.step;
  summary_.epoch = position.epoch;
  row_epoch_ = position.last_step_epoch();
}

void RunDirectory::record(const Metrics& values, bool to_loggers) {
  std::unique_lock lock(mutex_);
  for (const auto& [name, value] : values) summary_.metrics[name] = value;
  if (!writes() || !to_loggers || values.empty() || has_failed_) return;
  const bool to_csv = tracker_->writes_csv();
  if (to_csv && !csv_) {
    csv_ = std::make_shared<MetricsCsv>(path_ / "metrics.csv",
                                        std::numeric_limits<std::int64_t>::max());
  }
  lock.unlock();  // A file system that hangs must not hold up the watchdog too.
  if (!tracker_->has_run()) tracker_->begin_evaluation(path_, run_name(root_, path_));
  tracker_->log(summary_.step, row_epoch_, values);
  if (to_csv) csv_->write(summary_.step, row_epoch_, values);
}

void RunDirectory::time_as(const char* phase) { tracker_->monitor().enter(phase); }

void RunDirectory::note_step(std::int64_t samples, std::optional<std::int64_t> total_steps) {
  tracker_->monitor().note_step(summary_.step, samples, total_steps);
}

std::shared_ptr<MetricsCsv> RunDirectory::csv() {
  const std::scoped_lock lock(mutex_);
  return csv_;
}

void RunDirectory::sync_metrics() {
  tracker_->flush();
  if (const auto file = csv()) file->sync();
}

void RunDirectory::end(const char* status, const std::string& weights_sha256,
                       double samples_per_second) {
  {
    const std::scoped_lock lock(mutex_);
    summary_.status = status;
    summary_.weights_sha256 = weights_sha256;
    summary_.samples_per_second = samples_per_second;
  }
  tracker_->monitor().end();
  refresh_summary();
}

void RunDirectory::refresh_summary() {
  sync_metrics();
  const std::scoped_lock lock(mutex_);
  if (writes() && !summary_.status.empty()) write_summary(path_, summary_);
}

void RunDirectory::close_loggers() noexcept { tracker_->close(status_of(summary_, begun_)); }

void RunDirectory::protect(const std::shared_ptr<CheckpointStore>& store) {
  const std::scoped_lock lock(mutex_);
  store_ = store;
}

void RunDirectory::record_failure(const Failure& failure) noexcept {
  const int recorder = failure.from_main_rank ? 0 : 1;
  if (rank_ != recorder || root_.empty()) return;
  std::unique_lock lock(mutex_);
  has_failed_ = true;
  // A refused resume leaves the earlier start's result standing.
  write_failed_summary(path_, summary_, failure.message, begun_);
  const auto store = store_.lock();
  const Path path = path_;
  const bool had_begun = begun_;
  lock.unlock();
  tracker_->finalize(RunStatus::kFailed);
  if (store) store->drain(kDrainSeconds);
  tracker_->close(RunStatus::kFailed);
  if (rank_ != 0 && had_begun) finalize_abandoned_run(path);
}

void record_unreported_failure(const Path& run_dir, int world_size, const std::string& cause) {
  try {
    const RunLock lock(run_dir, std::chrono::milliseconds(0));
    const RunSummary summary{.seed = recorded_seed(run_dir).value_or(0), .world_size = world_size};
    if (write_failed_summary(run_dir, summary, cause, false)) finalize_abandoned_run(run_dir);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the directory is another job's.
  }
}

}  // namespace lockstep
