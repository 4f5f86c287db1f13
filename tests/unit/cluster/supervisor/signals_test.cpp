#include "cluster/supervisor/signals.h"

#include <gtest/gtest.h>
#include <lockstep/error.h>

#include <csignal>
#include <cstdio>
#include <thread>

// Handlers and flags belong to the process, so each case runs in a child of its own.
namespace lockstep {
namespace {

using ::testing::ExitedWithCode;

[[noreturn]] void print_pending_after(const SignalPolicy& policy, const std::vector<int>& signals) {
  install_signal_handlers(policy);
  for (const int signal : signals) {
    if (signal == 0) std::this_thread::sleep_for(std::chrono::milliseconds(300));
    (void)std::raise(signal);
  }
  const PendingSignals seen = pending_signals();
  clear_save_request();
  (void)std::fprintf(stderr, "stop %d requeue %d save %d then %d", seen.stop, seen.requeue,
                     int{seen.save}, int{pending_signals().save});
  std::_Exit(0);
}

TEST(Signals, SetFlags) {
  EXPECT_EXIT(print_pending_after({}, {SIGTERM, SIGTERM, SIGHUP, SIGPIPE, SIGXFSZ}),
              ExitedWithCode(0), "^stop 15 requeue 0 save 0");
  EXPECT_EXIT(print_pending_after({}, {SIGUSR1}), ExitedWithCode(0),
              "stop 0 requeue 0 save 1 then 0");
  EXPECT_EXIT(print_pending_after({{SIGUSR1, SIGTERM}}, {SIGUSR1, SIGUSR2, SIGTERM}),
              ExitedWithCode(0), "stop 0 requeue 10 save 1");
}

TEST(Signals, LeaveHangUpIgnoredUnderNohup) {
  EXPECT_EXIT(((void)std::signal(SIGHUP, SIG_IGN), print_pending_after({}, {SIGHUP})),
              ExitedWithCode(0), "stop 0 ");
}

TEST(Signals, SecondCtrlCEndsOnlyAnUnsupervisedRank) {
  EXPECT_EXIT(print_pending_after({}, {SIGINT, 0, SIGINT}), ExitedWithCode(130), "second Ctrl-C");
  EXPECT_EXIT(print_pending_after({}, {SIGINT, SIGINT}), ExitedWithCode(0), "stop 2 ");
  EXPECT_EXIT(print_pending_after({.supervised = true}, {SIGINT, 0, SIGINT}), ExitedWithCode(0),
              "^stop 2 ");
}

TEST(Signals, OneThatCameWhileBlockedIsKept) {
  const auto run = [] {
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGTERM);
    ::pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
    (void)std::raise(SIGTERM);
    print_pending_after({}, {});
  };
  EXPECT_EXIT(run(), ExitedWithCode(0), "stop 15 ");
}

TEST(Signals, Names) {
  for (const char* name : {"USR1", "SIGUSR1", " sigusr1", "10"}) {
    EXPECT_EQ(signal_number(name), SIGUSR1) << name;
  }
  for (const char* name : {"KILL", "SEGV", "USR3", ""}) {
    EXPECT_THROW((void)signal_number(name), UsageError) << name;
  }
  EXPECT_EQ(signal_name(SIGKILL), "SIGKILL");
}

}  // namespace
}  // namespace lockstep
