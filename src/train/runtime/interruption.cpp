#include "train/runtime/interruption.h"

#include <algorithm>
#include <csignal>

#include "cluster/supervisor/signals.h"

namespace lockstep {

std::string Interruption::reason() const {
  return out_of_time ? "for lack of time" : "by " + signal_name(signal);
}

InterruptionWatch::InterruptionWatch(std::optional<std::chrono::system_clock::time_point> deadline,
                                     std::optional<Seconds> max_time) {
  std::optional<Seconds> left = max_time;
  if (deadline) {
    const Seconds until_deadline = *deadline - std::chrono::system_clock::now();
    // One that has passed was moved after the launch, and says nothing any more.
    if (until_deadline > Seconds(0)) left = std::min(until_deadline, left.value_or(until_deadline));
  }
  if (!left || *left > std::chrono::years(100)) return;
  const Seconds margin = std::min(Seconds(60), *left * 0.15);
  latest_stop_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(*left - margin);
}

Interruption InterruptionWatch::pending() const {
  const PendingSignals signals = pending_signals();
  if (signals.stop != 0) return {.signal = signals.stop};
  if (signals.requeue != 0) return {.signal = signals.requeue, .requeue = true};
  if (latest_stop_ && Clock::now() + Seconds(3 * longest_seconds_.load()) >= *latest_stop_) {
    return {.signal = SIGUSR1, .requeue = true, .out_of_time = true};
  }
  return {};
}

void InterruptionWatch::note_duration(Seconds step_or_save) {
  if (step_or_save.count() > longest_seconds_) longest_seconds_ = step_or_save.count();
}

}  // namespace lockstep
