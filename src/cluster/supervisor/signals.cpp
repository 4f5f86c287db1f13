#include "cluster/supervisor/signals.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>

#include "base/text.h"
#include "cluster/supervisor/signal_inbox.h"

namespace lockstep {
namespace {

struct NamedSignal {
  std::string_view name;
  int number;
  bool usable = true;  ///< As a request to a program.
};

constexpr auto kSignals = std::to_array<NamedSignal>({
    {"SIGHUP", SIGHUP},          {"SIGINT", SIGINT},          {"SIGQUIT", SIGQUIT},
    {"SIGUSR1", SIGUSR1},        {"SIGUSR2", SIGUSR2},        {"SIGALRM", SIGALRM},
    {"SIGTERM", SIGTERM},        {"SIGURG", SIGURG},          {"SIGXCPU", SIGXCPU},
    {"SIGPWR", SIGPWR},          {"SIGILL", SIGILL, false},   {"SIGTRAP", SIGTRAP, false},
    {"SIGABRT", SIGABRT, false}, {"SIGBUS", SIGBUS, false},   {"SIGFPE", SIGFPE, false},
    {"SIGKILL", SIGKILL, false}, {"SIGSEGV", SIGSEGV, false}, {"SIGPIPE", SIGPIPE, false},
    {"SIGXFSZ", SIGXFSZ, false}, {"SIGSYS", SIGSYS, false},
});

std::atomic<int> stop_request{0};
std::atomic<int> requeue_request{0};
std::atomic<bool> save_request{false};
std::atomic<bool> is_supervised{false};
std::atomic<void (*)()> second_interrupt_action{nullptr};
std::atomic<std::chrono::steady_clock::rep> first_interrupt{0};

void keep_first(std::atomic<int>& request, int signal) {
  int none = 0;
  request.compare_exchange_strong(none, signal);
}

void on_stop(int signal) { keep_first(stop_request, signal); }
void on_requeue(int signal) { keep_first(requeue_request, signal); }
void on_save(int /*signal*/) { save_request = true; }

void on_interrupt(int signal) {
  on_stop(signal);
  if (is_supervised) return;
  const int saved_errno = errno;
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  std::chrono::steady_clock::rep first = 0;
  if (first_interrupt.compare_exchange_strong(first, now.count())) {
    constexpr std::string_view kNotice =
        "\nSaving before stopping; a second Ctrl-C stops at once.\n";
    [[maybe_unused]] const auto written = ::write(STDERR_FILENO, kNotice.data(), kNotice.size());
  } else if (now - std::chrono::steady_clock::duration(first) > kSameKeyPress) {
    const auto action = second_interrupt_action.load();
    if (action == nullptr) ::_exit(128 + SIGINT);
    action();
  }
  errno = saved_errno;
}

}  // namespace

void install_signal_handlers(const SignalPolicy& policy) {
  is_supervised = policy.supervised;
  second_interrupt_action = policy.on_second_interrupt;
  sigset_t handled;
  sigemptyset(&handled);
  const auto handle = [&](int signal, void (*handler)(int)) {
    struct sigaction action{};
    action.sa_handler = handler;
    action.sa_flags = SA_RESTART;
    ::sigaction(signal, &action, nullptr);
    sigaddset(&handled, signal);
  };
  const auto handle_unless_requeue = [&](int signal, void (*handler)(int)) {
    if (std::ranges::count(policy.requeue_signals, signal) == 0) handle(signal, handler);
  };
  for (const int signal : policy.requeue_signals) handle(signal, on_requeue);
  handle_unless_requeue(SIGTERM, on_stop);
  handle_unless_requeue(SIGINT, on_interrupt);
  handle_unless_requeue(SIGHUP, is_ignored(SIGHUP) ? SIG_IGN : on_stop);
  handle_unless_requeue(SIGUSR1, on_save);
  handle_unless_requeue(SIGUSR2, on_save);
  handle(SIGPIPE, SIG_IGN);
  handle(SIGXFSZ, SIG_IGN);
  ::pthread_sigmask(SIG_UNBLOCK, &handled, nullptr);
}

PendingSignals pending_signals() {
  return {.stop = stop_request, .requeue = requeue_request, .save = save_request};
}

void clear_save_request() { save_request = false; }

void forget_signals() {
  stop_request = requeue_request = 0;
  first_interrupt = 0;
  clear_save_request();
}

int signal_number(std::string_view name) {
  const std::string wanted = to_lower(trim(name));
  std::vector<std::string> usable;
  for (const NamedSignal& signal : kSignals) {
    if (!signal.usable) continue;
    const std::string full = to_lower(signal.name);
    if (wanted == full || wanted == full.substr(3) || parse_int(wanted) == signal.number) {
      return signal.number;
    }
    usable.emplace_back(signal.name.substr(3));
  }
  throw UsageError(fmt::format("'{}' is not a signal that lockstep can handle", name),
                   "use one of " + join(usable, ", "));
}

std::string signal_name(int number) {
  const auto* const found = std::ranges::find(kSignals, number, &NamedSignal::number);
  return found == kSignals.end() ? fmt::format("signal {}", number) : std::string(found->name);
}

}  // namespace lockstep
