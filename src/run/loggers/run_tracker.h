#pragma once
#include <lockstep/logger.h>

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "options/settings.h"
#include "run/files/run_info.h"
#include "run/loggers/logger_thread.h"
#include "run/loggers/system_monitor.h"
#include "run/loggers/tracking_setup.h"

namespace lockstep {

/// Rank 0's loggers and its record of the run: all that follows a run but metrics.csv.
/// `flush`, `finalize` and `close` are for any thread, and the rest for the training thread.
class RunTracker {
 public:
  /// Takes effect at the next `begin`.
  void configure(TrackingSetup setup) { setup_ = std::move(setup); }
  [[nodiscard]] bool writes_csv() const;
  [[nodiscard]] bool has_run() const;
  [[nodiscard]] SystemMonitor& monitor() { return monitor_; }

  /// Adds a start to run.json, and tells the loggers. Throws Error.
  void begin_fit(const Path& directory, const std::string& name, std::int64_t step,
                 bool follows_end, const Settings& settings);
  /// For metrics that come with no run under way.
  void begin_evaluation(const Path& directory, const std::string& name);
  void log(std::int64_t step, std::int64_t epoch, const Metrics& values);
  void log(const LoggedMedia& media);
  /// Gives the loggers that write files a moment to catch up.
  void flush();

  /// Writes the report and tells the loggers, without waiting for them.
  void finalize(RunStatus status);
  /// The same, and waits for them as long as `status` allows.
  void close(RunStatus status);

 private:
  using Threads = std::vector<std::shared_ptr<LoggerThread>>;

  void begin(LoggedRun run, const Settings& settings);

  TrackingSetup setup_;
  SystemMonitor monitor_;
  std::shared_ptr<Logger> tensorboard_;
  std::shared_ptr<Logger> mlflow_;
  mutable std::mutex mutex_;
  Threads threads_;
  Threads finishing_;
  std::optional<LoggedRun> open_;
};

/// For a process that outlives rank 0, once it has written the summary: writes the report, and
/// marks the MLflow run as failed. Takes a few seconds at most.
void finalize_abandoned_run(const Path& directory) noexcept;

}  // namespace lockstep
