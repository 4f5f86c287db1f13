#pragma once
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

struct SignalPolicy {
  std::vector<int> requeue_signals;  ///< Empty outside Slurm.
  bool supervised = false;           ///< A supervisor deals with a second Ctrl-C.
  /// If set, a second Ctrl-C calls this, in the signal handler, and does not end the process.
  void (*on_second_interrupt)() = nullptr;
};

/// Makes signals set the flags below, and unblocks them. A later call replaces the policy.
///
/// SIGTERM, SIGINT and SIGHUP (unless ignored, as under nohup) ask to stop; SIGUSR1 and SIGUSR2 ask
/// to save and go on; a requeue signal asks for that instead. A second Ctrl-C ends an unsupervised
/// rank with status 130. SIGPIPE and SIGXFSZ are ignored, so that they become errors.
void install_signal_handlers(const SignalPolicy& policy);

struct PendingSignals {
  int stop = 0;     ///< The first signal that asked to stop.
  int requeue = 0;  ///< The first signal that asked to requeue.
  bool save = false;
};

/// Takes nanoseconds and clears nothing. Any thread.
[[nodiscard]] PendingSignals pending_signals();
void clear_save_request();
/// For a process that goes on after it has stopped for a signal.
void forget_signals();

/// From "USR1", "sigusr1" or "10". Throws UsageError unless a program can handle that signal.
[[nodiscard]] int signal_number(std::string_view name);
/// "SIGUSR1", or "signal 40".
[[nodiscard]] std::string signal_name(int number);

}  // namespace lockstep
