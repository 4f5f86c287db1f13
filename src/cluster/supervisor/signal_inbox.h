#pragma once
#include <chrono>
#include <vector>

namespace lockstep {

/// One key press can arrive twice, from the terminal and from a parent that forwards it.
inline constexpr std::chrono::milliseconds kSameKeyPress{200};

/// True if the signal is being ignored, as SIGHUP is under nohup.
[[nodiscard]] bool is_ignored(int signal);

/// Queues a supervisor's signals for its event loop, whichever thread they reach.
/// The handlers stay for the life of the process, so a late signal cannot cut its last lines short.
class SignalInbox {
 public:
  /// Also receives SIGCHLD and SIGTSTP, and ignores SIGPIPE and SIGXFSZ.
  SignalInbox(const std::vector<int>& stop_signals, const std::vector<int>& passed_signals);

  /// Readable when there is something to `take`.
  [[nodiscard]] int fd() const { return fd_; }
  /// The signals since the last call, in order, but for SIGCHLD and repeats of a stop.
  [[nodiscard]] std::vector<int> take();
  /// For waits with no ranks running: takes all signals, and obeys Ctrl-Z.
  void take_while_idle();

  /// The first stop signal taken, or 0.
  [[nodiscard]] int stop_signal() const { return stop_signal_; }
  /// A second Ctrl-C has been taken.
  [[nodiscard]] bool stop_at_once() const { return stop_at_once_; }

  /// Suspends this process as Ctrl-Z would have, and returns when it is continued.
  static void suspend();

 private:
  int fd_ = -1;
  std::vector<int> stop_signals_;
  int stop_signal_ = 0;
  std::chrono::steady_clock::time_point first_interrupt_{};
  bool stop_at_once_ = false;
};

}  // namespace lockstep
