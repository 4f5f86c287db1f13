#pragma once
#include <functional>
#include <utility>

#include "train/position.h"
#include "train/runtime/thread_waits.h"

namespace lockstep {

class JobLink;
class RunDirectory;

/// Says what this rank is doing: to the watchdog, to system.csv and to a profiler. A phase is a
/// literal. Every call takes nanoseconds.
class PhaseTracker {
 public:
  PhaseTracker(JobLink& link, RunDirectory& run, const Position& position)
      : link_(link), run_(run), position_(position) {}

  /// Counts as progress. In a `timed` phase, going without any for the time-out fails the job.
  void enter(const char* phase, bool timed = true);
  /// Stays in the phase, but with no time limit.
  void untime() { enter(phase_, false); }
  /// Counts the time from now on as `phase`'s, without telling the watchdog.
  void time_as(const char* phase);
  /// Back to the program's own code. An exception keeps the phase that it came from, for the
  /// report.
  void leave();

  /// While a step is under way, the watchdog names it by the number that it will have.
  void set_step_under_way(bool under_way) { step_under_way_ = under_way; }
  /// Tells `listener` of each phase from now on. An empty one ends that.
  void listen(std::function<void(const char*)> listener) { listener_ = std::move(listener); }

 private:
  JobLink& link_;
  RunDirectory& run_;
  const Position& position_;
  std::function<void(const char*)> listener_;
  ThreadWaits waits_;  // Here, since phases are the pulse of every loop.
  const char* phase_ = "start-up";
  bool step_under_way_ = false;
};

}  // namespace lockstep
