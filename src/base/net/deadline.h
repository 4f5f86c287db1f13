#pragma once
#include <poll.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/net/message.h"
#include "base/os/running_clock.h"

namespace lockstep {

/// Why a meeting ends without a job, for one process or for all.
struct Abort {
  std::string cause;
  std::string remedy;
  int exit_status = 1;  ///< 2 for bad usage, 128 + N for signal N.
};

[[nodiscard]] Message to_message(const Abort& abort);
[[nodiscard]] Abort read_abort(const Message& message);
/// Throws the exception that has its exit status: Error, UsageError or Stopped.
[[noreturn]] void throw_abort(const Abort& abort);

/// The clock of a meeting.
class Deadline {
 public:
  /// Polled with the time waited so far. A value ends the wait.
  using StopRequest = std::function<std::optional<Abort>(Seconds)>;

  /// A listener that says nothing for `silence_limit` counts as gone.
  Deadline(Seconds timeout, Seconds silence_limit, StopRequest stop_request)
      : timeout_(timeout), silence_limit_(silence_limit), stop_request_(std::move(stop_request)) {}

  /// Waits for a socket, for `longest` at most, which must be 100 ms or less.
  void wait(std::vector<pollfd>& sockets, Seconds longest = Seconds{0.1});
  [[nodiscard]] Seconds waited() const { return waited_; }
  [[nodiscard]] Seconds timeout() const { return timeout_; }
  [[nodiscard]] Seconds silence_limit() const { return silence_limit_; }
  [[nodiscard]] bool timed_out() const { return waited_ >= timeout_; }
  /// True once after 10 s, and then once every 30 s.
  [[nodiscard]] bool time_to_remind();
  [[nodiscard]] std::optional<Abort> stop_request() const { return stop_request_(waited_); }

 private:
  Seconds timeout_;
  Seconds silence_limit_;
  StopRequest stop_request_;
  RunningClock clock_;
  Seconds waited_{0};
  Seconds next_reminder_{10};
};

}  // namespace lockstep
