#pragma once
#include <lockstep/limits.h>

#include <atomic>
#include <chrono>
#include <optional>
#include <string>

namespace lockstep {

/// A reason to save and stop.
struct Interruption {
  int signal = 0;        ///< 0: none. Running out of time counts as SIGUSR1.
  bool requeue = false;  ///< The job is to start again.
  bool out_of_time = false;

  /// "by SIGTERM" or "for lack of time".
  [[nodiscard]] std::string reason() const;
  explicit operator bool() const { return signal != 0; }
  /// What all ranks do when they have different reasons: a plain stop outranks a requeue.
  [[nodiscard]] Interruption merged_with(const Interruption& other) const {
    return signal == 0 || (requeue && other && !other.requeue) ? other : *this;
  }
};

/// Watches signals and the clock. Every call is thread-safe and takes nanoseconds.
class InterruptionWatch {
 public:
  using Clock = std::chrono::steady_clock;

  /// The earlier of the two is the moment by which the run must be saved.
  InterruptionWatch(std::optional<std::chrono::system_clock::time_point> deadline,
                    std::optional<Seconds> max_time);

  [[nodiscard]] Interruption pending() const;
  /// Stopping takes a step and a save, so slow ones bring it forward.
  void note_duration(Seconds step_or_save);

 private:
  std::optional<Clock::time_point> latest_stop_;
  std::atomic<double> longest_seconds_ = 0;
};

}  // namespace lockstep
