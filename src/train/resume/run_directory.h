#pragma once
#include <lockstep/metrics.h>

#include <memory>
#include <mutex>
#include <optional>

#include "base/os/files.h"
#include "cluster/link/job_link.h"
#include "run/checkpoints/store.h"
#include "run/files/metrics_csv.h"
#include "run/files/run_lock.h"
#include "run/files/summary.h"
#include "train/position.h"

namespace lockstep {

class RunTracker;
struct TrackingSetup;

/// A run's files, of which rank 0 writes all but the other ranks' logs. It lives as long as the
/// process, so that a failure can be recorded from any thread after the Trainer is gone.
class RunDirectory {
 public:
  /// Rank 0 takes the lock, and throws Error if it cannot. With an empty path nothing is written.
  RunDirectory(Path root, int rank, int world_size);
  ~RunDirectory();

  /// Before each fit or evaluation.
  void configure(TrackingSetup setup);

  /// Starts logs/rank-N.log. What an earlier start left there moves to logs/earlier/.
  void open_log();

  /// The current fit's directory: the root for a process's first, then fit-2/, fit-3/, ...
  [[nodiscard]] Path path() const;
  void next_fit();
  /// Whether this rank writes the run's files.
  [[nodiscard]] bool writes() const { return rank_ == 0 && !root_.empty(); }

  /// Once a fit is sure to go ahead: records the settings, and drops what a lost start logged
  /// beyond the position.
  void begin(const Position& position, std::int64_t seed, const Settings& settings);
  void set_position(const Position& position);
  /// Sets the values for the summary and, with `to_loggers`, logs `values` at the current position.
  void record(const Metrics& values, bool to_loggers);
  /// For system.csv; both take nanoseconds. `phase` is a literal.
  void time_as(const char* phase);
  void note_step(std::int64_t samples, std::optional<std::int64_t> total_steps);
  void sync_metrics();
  void end(const char* status, const std::string& weights_sha256, double samples_per_second);
  /// Rewrites the summary of a fit that has ended, with the metrics recorded since.
  void refresh_summary();
  /// Writes the report and ends the loggers' run, waiting under 30 s for them.
  void close_loggers() noexcept;

  /// A save under way in `store` may finish before a failure ends the process.
  void protect(const std::shared_ptr<CheckpointStore>& store);
  void record_failure(const Failure& failure) noexcept;

 private:
  std::shared_ptr<MetricsCsv> csv();

  const Path root_;
  const int rank_;
  std::optional<RunLock> lock_;
  mutable std::mutex mutex_;
  Path path_;
  int fits_ = 0;
  bool begun_ = false;
  RunSummary summary_;
  std::int64_t row_epoch_ = 0;
  std::shared_ptr<MetricsCsv> csv_;
  std::weak_ptr<CheckpointStore> store_;
  bool has_failed_ = false;
  const std::unique_ptr<RunTracker> tracker_;
};

/// For a supervisor whose ranks all died unheard. Leaves an earlier start's summary alone.
void record_unreported_failure(const Path& run_dir, int world_size, const std::string& cause);

}  // namespace lockstep
