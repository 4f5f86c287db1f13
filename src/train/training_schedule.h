#pragma once
#include <cstdint>
#include <optional>
#include <string>

#include "train/plan.h"
#include "train/position.h"

namespace lockstep {

/// When a run validates, saves and ends: Lightning's limits and intervals, as pure functions.
class TrainingSchedule {
 public:
  /// `samples` is unset for a stream. Throws UsageError for limits that do not fit the data.
  TrainingSchedule(const Limits& limits, const Batching& batching,
                   std::optional<std::int64_t> samples, bool has_validation);

  /// Batches an epoch; unset for a stream with no limit.
  [[nodiscard]] std::optional<std::int64_t> batch_limit() const { return epoch_batches_; }
  /// The step at which the limits end the run, if that can be known.
  [[nodiscard]] std::optional<std::int64_t> planned_steps() const;
  [[nodiscard]] std::optional<double> epoch_fraction(const Position& position) const;

  /// The position after a step over `batches` batches that held `samples` samples.
  [[nodiscard]] Position advance(Position position, std::int64_t batches, std::int64_t samples,
                                 bool ends_epoch) const;
  [[nodiscard]] bool reached_limit(const Position& position) const;
  /// At its limit, or stopped early.
  [[nodiscard]] bool finished(const Position& position) const;
  /// Why it has finished there, and how to go on.
  [[nodiscard]] std::string explain_end(const Position& position) const;
  /// By the intervals. Just after a step, and the end of its epoch if it was the last.
  [[nodiscard]] bool checkpoint_due(const Position& position) const;

 private:
  Limits limits_;
  bool has_validation_;
  std::optional<std::int64_t> epoch_batches_;
  std::optional<std::int64_t> epoch_steps_;
  std::optional<std::int64_t> validation_interval_;  // In batches. Unset: at the epoch's end.
};

}  // namespace lockstep
