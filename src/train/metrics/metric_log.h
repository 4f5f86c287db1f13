#pragma once
#include <lockstep/metrics.h>
#include <functional>

#include "train/metrics/latest_metrics.h"
#include "train/metrics/recorder.h"

namespace lockstep {

class Group;
class RunDirectory;

/// A Trainer's metrics on their way: recorded on each rank, merged over all, and published to the
/// program and the run's loggers.
class MetricLog {
 public:
  MetricLog(Group& group, RunDirectory& run);

  [[nodiscard]] Recorder& recorder() { return recorder_; }
  [[nodiscard]] LatestMetrics& latest() { return latest_; }

  /// Collective. One of the recorder's tables, merged over all ranks.
  [[nodiscard]] MetricTable merged(const MetricTable& table);
  /// Makes merged values the latest and, if `to_loggers`, logs them at the current step.
  void publish(const Metrics& values, bool to_loggers = true);

  /// Collective. What the steps have logged so far; to the loggers, only that of `step`.
  void publish_step(std::int64_t step, bool to_loggers);
  /// Collective. What the epoch has logged, and what `end_hook` adds to it.
  void publish_epoch(const std::function<void()>& end_hook);

  /// Until `end_call`, the run keeps the values that it has: other weights are being evaluated.
  void keep_published() { kept_ = latest_.latest; }
  /// Drops whatever was recorded and not published.
  void end_call();

 private:
  Group& group_;
  RunDirectory& run_;
  Recorder recorder_;
  LatestMetrics latest_;
  Metrics kept_;
};

}  // namespace lockstep
