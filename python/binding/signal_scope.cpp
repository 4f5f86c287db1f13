#include "binding/signal_scope.h"

#include <sys/prctl.h>
#include <unistd.h>

namespace lockstep::python {
namespace {

void end_if_parent_asks(int /*signal*/, siginfo_t* info, void* /*context*/) {
  if (info->si_pid == ::getppid()) ::_exit(0);
}

}  // namespace

SignalScope::SignalScope(const SignalUse& use) {
  std::set<int> taken = {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2};
  taken.insert(use.policy.requeue_signals.begin(), use.policy.requeue_signals.end());
  for (const int signal : taken) ::sigaction(signal, nullptr, &before_[signal]);
  install_signal_handlers(use.policy);
  for (const int signal : use.left) {
    if (before_.contains(signal)) ::sigaction(signal, &before_[signal], nullptr);
  }
  for (const int signal : use.kept) before_.erase(signal);
}

SignalScope::~SignalScope() {
  for (const auto& [signal, action] : before_) ::sigaction(signal, &action, nullptr);
}

void die_with_parent() { ::prctl(PR_SET_PDEATHSIG, SIGKILL); }

void bind_worker_to_parent() {
  die_with_parent();
  struct sigaction action{};
  action.sa_sigaction = end_if_parent_asks;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  ::sigaction(SIGTERM, &action, nullptr);
  for (const int signal : {SIGINT, SIGHUP, SIGUSR1, SIGUSR2}) (void)std::signal(signal, SIG_IGN);
}

}  // namespace lockstep::python
