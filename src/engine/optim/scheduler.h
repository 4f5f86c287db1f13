#pragma once
#include <lockstep/optim.h>
#include <lockstep/state.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/direction.h"

namespace lockstep {

/// The product of a run's schedules. Only plateaus have state; the rest follow from the position.
class Scheduler {
 public:
  /// `planned_steps` is the run's length, if that is known.
  /// Throws UsageError for settings out of range, or for a schedule that lacks its length.
  Scheduler(std::vector<Schedule> schedules, std::optional<std::int64_t> planned_steps);

  /// For the step that follows `step` finished ones.
  [[nodiscard]] double factor(std::int64_t step, std::int64_t epoch) const;
  /// Likewise, if a schedule sets it.
  [[nodiscard]] std::optional<double> momentum(std::int64_t step) const;

  /// Shows each plateau its metric, if `measured` has a new value for it.
  void observe(const std::function<std::optional<double>(const std::string&)>& measured);

  /// A schedule that is laid over a number of steps.
  struct Span {
    const char* kind;
    std::optional<std::int64_t> total_steps;
  };
  [[nodiscard]] std::optional<Span> span() const;
  /// The settings, which a resume must not change.
  [[nodiscard]] std::string describe() const;
  [[nodiscard]] State save() const;
  void load(const State& state);

 private:
  struct Plateau {
    double best;
    std::int64_t misses = 0;
    double factor = 1;
  };

  std::vector<Schedule> schedules_;
  std::vector<Plateau> plateaus_;  // One for each schedule, used by those that are plateaus.
  std::int64_t planned_steps_;
  std::int64_t warmup_steps_ = 0;
};

/// Null if none of them sets the momentum.
[[nodiscard]] const OneCycleSchedule* momentum_cycle_in(const std::vector<Schedule>& schedules);

}  // namespace lockstep
