#pragma once
#include <lockstep/logger.h>

#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "base/os/files.h"
#include "run/checkpoints/store.h"
#include "run/directory/finished_model.h"
#include "run/files/metrics_csv.h"
#include "run/files/run_lock.h"
#include "run/files/summary.h"

namespace lockstep {

class RunTracker;
struct TensorFile;
struct TrackingSetup;

/// What a rank's supervisor tells it of the ranks before and after it.
struct Succession {
  std::string last_failure{};  ///< Empty unless this start follows one.
  // In an elastic job alone.
  std::string elastic_job{};
  std::function<void()> check_lease{};  ///< Throws once others have taken over.
  std::function<void()> on_advance{};   ///< Called when a step that is new is being saved.
};

/// The owner of a run's files, of which rank 0 writes all but the other ranks' logs. It replaces
/// only what this run wrote and has since bettered. It lives as long as the process, so that a
/// failure can be recorded from any thread after the Trainer is gone.
class RunDirectory {
 public:
  /// Rank 0 takes the lock. Throws UsageError if the directory is in use or is not a run's to take,
  /// and Error if it cannot be written. With an empty path nothing is written. `is_stopping` tells
  /// whether a stop signal has come.
  RunDirectory(Path root, int rank, int world_size, std::function<bool()> is_stopping,
               Succession succession = {});
  ~RunDirectory();

  /// Before each fit or evaluation.
  void configure(TrackingSetup setup);

  /// Starts logs/rank-N.log. What an earlier start left there moves to logs/earlier/.
  void open_log();

  /// The current fit's directory: the root for a process's first, then fit-2/, fit-3/, ...
  [[nodiscard]] Path path() const;
  [[nodiscard]] Path path_of_next_fit() const;
  void next_fit();
  [[nodiscard]] int fits_begun() const { return fits_; }
  /// Whether this rank writes the run's files.
  [[nodiscard]] bool writes() const { return rank_ == 0 && !root_.empty(); }

  /// The current fit's checkpoints; null unless this rank writes. A save under way there may finish
  /// before a failure ends the process.
  [[nodiscard]] std::shared_ptr<CheckpointStore> open_checkpoints(
      Retention retention, std::function<void()> on_progress);

  /// Once nothing else can stop a fit from going ahead. Throws UsageError if it would destroy a
  /// finished model. Else records the settings, and drops what a lost start logged beyond the step.
  void begin(const FitIntent& fit, std::int64_t seed, const Settings& settings);
  /// `epochs` are finished, and rows are logged as of `row_epoch`.
  void set_position(std::int64_t step, std::int64_t epochs, std::int64_t row_epoch);
  /// Sets the values for the summary and, with `to_loggers`, logs `values` at the current position.
  void record(const Metrics& values, bool to_loggers);
  /// Stores an image or a text, and tells the loggers. Only for a rank that `writes`.
  void record(const LoggedMedia& media, std::string_view bytes);
  /// For system.csv; both take nanoseconds. `phase` is a literal.
  void time_as(const char* phase);
  void note_step(std::int64_t samples, std::optional<std::int64_t> total_steps);
  /// Prints the failures that the run has come through, if there are any.
  void show_setbacks() const;
  void sync_metrics();
  /// From the thread that saves, just before the checkpoint counts.
  void before_commit(std::int64_t step);
  void write_model(const TensorFile& model, const std::function<void()>& on_progress) const;
  void end(const char* status, const std::string& weights_sha256, double samples_per_second);
  /// Rewrites the summary of a fit that has ended, with the metrics recorded since.
  void refresh_summary();
  /// Writes the report and ends the loggers' run, waiting under 30 s for them.
  void close_loggers() noexcept;

  /// Rank 0 records a failure if it knows of it, and else rank 1.
  void record_failure(const std::string& cause, bool rank_0_knows) noexcept;

 private:
  std::shared_ptr<MetricsCsv> csv();

  const Path root_;
  const int rank_;
  const std::function<bool()> is_stopping_;
  std::string last_failure_;
  const std::function<void()> on_advance_;
  std::optional<WriteFence> lease_;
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
