#pragma once
#include <lockstep/logger.h>

#include <chrono>
#include <functional>
#include <memory>
#include <thread>

namespace lockstep {

/// Makes one logger's calls, in order, on a thread of its own. Thread-safe.
class LoggerThread {
 public:
  using Call = std::function<void(Logger&)>;

  explicit LoggerThread(std::shared_ptr<Logger> logger);
  LoggerThread(const LoggerThread&) = delete;
  LoggerThread& operator=(const LoggerThread&) = delete;
  /// Leaves a logger that is still busy to itself, and drops the calls that it has not begun.
  ~LoggerThread();

  [[nodiscard]] const std::shared_ptr<Logger>& logger() const;

  /// Never waits for the logger. The first call that throws gives a warning.
  void post(Call call);
  /// The same, but dropped with one warning while the logger is 100,000 calls behind.
  void post_unless_behind(Call call);
  /// False if the calls posted so far have not ended by then.
  bool wait_until(std::chrono::steady_clock::time_point deadline);

 private:
  struct Queue;
  std::shared_ptr<Queue> queue_;
  std::thread thread_;
};

}  // namespace lockstep
