#include "run/directory/run_directory.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <fstream>
#include <limits>

#include "base/console.h"
#include "base/os/disk.h"
#include "base/os/environment.h"
#include "base/text.h"
#include "base/version.h"
#include "run/directory/ownership.h"
#include "run/files/failures.h"
#include "run/files/layout.h"
#include "run/files/media.h"
#include "run/files/run_state.h"
#include "run/loggers/run_tracker.h"
#include "run/weights/safetensors.h"

namespace lockstep {
namespace {

constexpr double kDrainSeconds = 10;

/// Whether it was written.
bool write_failed_summary(const Path& directory, RunSummary summary, const std::string& cause,
                          bool replace) noexcept {
  try {
    if (!is_directory(directory) || (!replace && exists(directory / run_file::kSummary)))
      return false;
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

RunStatus status_of(const RunSummary& summary, bool fit_began, bool is_stopping) {
  if (summary.status == "finished") return RunStatus::kFinished;
  if (summary.status == "stopped") return RunStatus::kStopped;
  if (fit_began) return RunStatus::kFailed;  // The program caught what fit threw.
  return is_stopping ? RunStatus::kStopped : RunStatus::kFinished;
}

}  // namespace

RunDirectory::RunDirectory(Path root, int rank, int world_size, std::function<bool()> is_stopping,
                           Succession succession)
    : root_(std::move(root)),
      rank_(rank),
      is_stopping_(std::move(is_stopping)),
      last_failure_(std::move(succession.last_failure)),
      on_advance_(std::move(succession.on_advance)),
      path_(root_),
      summary_{.world_size = world_size},
      tracker_(std::make_unique<RunTracker>()) {
  if (succession.check_lease && !root_.empty()) lease_.emplace(root_, succession.check_lease);
  if (!writes()) return;
  check_may_hold_run(root_);
  lock_.emplace(root_, std::chrono::seconds(3), succession.elastic_job);
}

RunDirectory::~RunDirectory() = default;

void RunDirectory::configure(TrackingSetup setup) { tracker_->configure(std::move(setup)); }

void RunDirectory::open_log() {
  if (root_.empty()) return;
  const Path logs = root_ / run_file::kLogs;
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

Path RunDirectory::path_of_next_fit() const {
  return fits_ == 0 || root_.empty() ? root_ : root_ / fmt::format("fit-{}", fits_ + 1);
}

void RunDirectory::next_fit() {
  const Path next = path_of_next_fit();
  if (++fits_ == 1 || root_.empty()) return;
  tracker_->finalize(status_of(summary_, begun_, is_stopping_()));
  const std::scoped_lock lock(mutex_);
  path_ = next;
  begun_ = false;
  csv_.reset();
}

std::shared_ptr<CheckpointStore> RunDirectory::open_checkpoints(Retention retention,
                                                                std::function<void()> on_progress) {
  if (!writes()) return nullptr;
  const std::scoped_lock lock(mutex_);
  auto store = std::make_shared<CheckpointStore>(path_ / run_file::kCheckpoints,
                                                 std::move(retention), std::move(on_progress));
  store_ = store;
  return store;
}

void RunDirectory::begin(const FitIntent& fit, std::int64_t seed, const Settings& settings) {
  if (writes()) protect_finished_model(path_, fit, settings);
  {
    const std::scoped_lock lock(mutex_);
    begun_ = true;
    summary_ = {.step = fit.first_step,
                .resumed_from_step = fit.first_step,
                .seed = seed,
                .world_size = summary_.world_size};
    csv_.reset();
  }
  if (!writes()) return;
  make_directories(path_);
  const Path checkpoints = path_ / run_file::kCheckpoints;
  if (is_directory(checkpoints) && ::access(checkpoints.c_str(), W_OK) != 0) {
    throw_file_error("write", checkpoints);
  }
  // A program's earlier fits had finished, and are only passed through.
  const bool is_where_it_failed = !exists(path_of_next_fit() / run_file::kHparams);
  if (!last_failure_.empty() && is_where_it_failed)
    record_setback(path_, std::exchange(last_failure_, {}), fit.first_step);
  write_hparams(path_, settings);
  const bool follows_end = read_summary(path_).value_or(RunSummary{}).status == "finished";
  drop_media(path_, fit.first_step == 0 ? 0 : fit.first_step + 1);
  real_disk().remove(path_ / run_file::kSummary);  // It would speak for a start that is killed.
  if (exists(path_ / run_file::kMetrics)) {
    auto csv = std::make_shared<MetricsCsv>(path_ / run_file::kMetrics, fit.first_step);
    const std::scoped_lock lock(mutex_);
    csv_ = std::move(csv);
  }
  tracker_->begin_fit(path_, run_name(root_, path_), fit.first_step, follows_end, settings);
}

void RunDirectory::set_position(std::int64_t step, std::int64_t epochs, std::int64_t row_epoch) {
  const std::scoped_lock lock(mutex_);
  summary_.step = step;
  summary_.epoch = epochs;
  row_epoch_ = row_epoch;
}

void RunDirectory::record(const Metrics& values, bool to_loggers) {
  std::unique_lock lock(mutex_);
  for (const auto& [name, value] : values) summary_.metrics[name] = value;
  if (!writes() || !to_loggers || values.empty() || has_failed_) return;
  lock.unlock();  // A file system that hangs must not hold up the watchdog too.
  const bool to_csv = tracker_->writes_csv();
  if (to_csv && !csv()) {
    auto opened = std::make_shared<MetricsCsv>(path_ / run_file::kMetrics,
                                               std::numeric_limits<std::int64_t>::max());
    const std::scoped_lock again(mutex_);
    csv_ = std::move(opened);
  }
  if (!tracker_->has_run()) tracker_->begin_evaluation(path_, run_name(root_, path_));
  tracker_->log(summary_.step, row_epoch_, values);
  if (to_csv) csv_->write(summary_.step, row_epoch_, values);
}

void RunDirectory::record(const LoggedMedia& media, std::string_view bytes) {
  const LoggedMedia stored = write_media(path_, media, bytes);
  if (!tracker_->has_run()) tracker_->begin_evaluation(path_, run_name(root_, path_));
  tracker_->log(stored);
}

void RunDirectory::time_as(const char* phase) { tracker_->monitor().enter(phase); }

void RunDirectory::note_step(std::int64_t samples, std::optional<std::int64_t> total_steps) {
  tracker_->monitor().note_step(summary_.step, samples, total_steps);
}

std::shared_ptr<MetricsCsv> RunDirectory::csv() {
  const std::scoped_lock lock(mutex_);
  return csv_;
}

void RunDirectory::show_setbacks() const {
  if (!writes()) return;
  const std::vector<Setback> setbacks = read_setbacks(path());
  if (setbacks.empty()) return;
  const double running = running_seconds(read_run_info(path()).value_or(RunInfo{}).starts,
                                         read_system_samples(path()), setbacks);
  for (const std::string& line : describe_setbacks(setbacks, running)) console::info(line);
}

void RunDirectory::sync_metrics() {
  tracker_->flush();
  if (const auto file = csv()) file->sync();
}

void RunDirectory::before_commit(std::int64_t step) {
  sync_metrics();  // A resume from there will not log the earlier steps again.
  std::unique_lock lock(mutex_);
  const bool is_new = step > summary_.resumed_from_step;
  lock.unlock();
  if (is_new && on_advance_) on_advance_();
}

void RunDirectory::write_model(const TensorFile& model,
                               const std::function<void()>& on_progress) const {
  write_safetensors(path() / run_file::kModel, model, on_progress);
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

void RunDirectory::close_loggers() noexcept {
  tracker_->close(status_of(summary_, begun_, is_stopping_()));
}

void RunDirectory::record_failure(const std::string& cause, bool rank_0_knows) noexcept {
  if (rank_ != (rank_0_knows ? 0 : 1) || root_.empty()) return;
  std::unique_lock lock(mutex_);
  has_failed_ = true;
  // A refused resume leaves the earlier start's result standing.
  write_failed_summary(path_, summary_, cause, begun_);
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
    check_may_hold_run(run_dir);
    const RunLock lock(run_dir, std::chrono::milliseconds(0));
    const RunSummary summary{.seed = parse_int(read_hparams(run_dir)["seed"]).value_or(0),
                             .world_size = world_size};
    if (write_failed_summary(run_dir, summary, cause, false)) finalize_abandoned_run(run_dir);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the directory is another job's.
  }
}

}  // namespace lockstep
