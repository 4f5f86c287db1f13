#include "cluster/supervisor/signal_inbox.h"

#include <fcntl.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>

#include "base/os/child.h"

namespace lockstep {
namespace {

std::atomic<int> inbox_write_fd{-1};

void post_signal(int signal) {
  const int saved_errno = errno;
  const auto byte = static_cast<char>(signal);
  [[maybe_unused]] const auto written = ::write(inbox_write_fd, &byte, 1);
  errno = saved_errno;
}

void set_action(int signal, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  ::sigaction(signal, &action, nullptr);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  ::pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
}

// The pipe is never closed, since the handlers are never removed.
int inbox_read_fd() {
  static const int fd = [] {
    Pipe pipe = make_pipe();
    ::fcntl(pipe.write_end.get(), F_SETFL, O_NONBLOCK);
    inbox_write_fd = pipe.write_end.release();
    return pipe.read_end.release();
  }();
  return fd;
}

}  // namespace

bool is_ignored(int signal) {
  struct sigaction action{};
  return ::sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

SignalInbox::SignalInbox(const std::vector<int>& stop_signals,
                         const std::vector<int>& passed_signals)
    : fd_(inbox_read_fd()), stop_signals_(stop_signals) {
  for (const int signal : stop_signals) {
    if (signal != SIGHUP || !is_ignored(signal)) set_action(signal, post_signal);
  }
  for (const int signal : passed_signals) {
    std::erase(stop_signals_, signal);
    set_action(signal, post_signal);
  }
  set_action(SIGCHLD, post_signal);
  if (!is_ignored(SIGTSTP)) set_action(SIGTSTP, post_signal);
  set_action(SIGPIPE, SIG_IGN);
  set_action(SIGXFSZ, SIG_IGN);
}

std::vector<int> SignalInbox::take() {
  std::string bytes;
  read_available(fd_, bytes);
  std::vector<int> signals;
  for (const char byte : bytes) {
    const int signal = static_cast<unsigned char>(byte);
    if (signal == SIGCHLD) continue;
    if (std::ranges::count(stop_signals_, signal) != 0) {
      if (signal == SIGINT) {
        const auto now = std::chrono::steady_clock::now();
        if (first_interrupt_ == decltype(now){}) first_interrupt_ = now;
        stop_at_once_ = now - first_interrupt_ > kSameKeyPress;
      }
      if (stop_signal_ != 0) continue;
      stop_signal_ = signal;
    }
    signals.push_back(signal);
  }
  return signals;
}

void SignalInbox::take_while_idle() {
  for (const int signal : take()) {
    if (signal == SIGTSTP) suspend();
  }
}

void SignalInbox::suspend() {
  set_action(SIGTSTP, SIG_DFL);
  (void)::raise(SIGTSTP);
  set_action(SIGTSTP, post_signal);
}

}  // namespace lockstep
