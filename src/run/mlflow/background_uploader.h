#pragma once
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

#include "run/mlflow/delivery.h"

namespace lockstep::mlflow {

struct Deadline {
  std::chrono::seconds for_retries;  ///< After this, a failure is the last.
  std::chrono::seconds in_all;
};

/// Keeps a server up to date with a spool, from a thread of its own: every two seconds, and with
/// growing pauses and one warning during an outage.
class BackgroundUploader {
 public:
  /// Throws Error if the spool's state cannot be read.
  BackgroundUploader(const Spool& spool, Server server);
  BackgroundUploader(const BackgroundUploader&) = delete;
  BackgroundUploader& operator=(const BackgroundUploader&) = delete;
  ~BackgroundUploader();

  /// From now on, messages go to the log file alone.
  void hush() { hushed_ = true; }
  /// Sends what it can in that time, and says what is left. Call once.
  void finish(const Deadline& patience);

 private:
  using Clock = std::chrono::steady_clock;

  void run();
  /// Returns the pause before the next attempt.
  std::chrono::duration<double> attempt();
  [[nodiscard]] bool is_cancelled(Clock::time_point request_began);
  void warn(const std::string& message) const;

  const std::string uri_;
  Delivery delivery_;
  std::atomic<bool> hushed_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::optional<Clock::time_point> finishing_since_;
  Deadline patience_{};

  // The thread's own.
  bool has_announced_ = false;
  int failures_ = 0;
  std::string failure_;
  Clock::time_point not_before_;

  std::thread thread_;
};

}  // namespace lockstep::mlflow
