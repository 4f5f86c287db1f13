#include "cluster/supervisor/crash.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <thread>

namespace lockstep {
namespace {

void write_through_null() {
  volatile int* volatile nowhere = nullptr;
  *nowhere = 1;  // NOLINT(clang-analyzer-core.NullDereference)
}

void call_null() {
  void (*volatile nothing)() = nullptr;
  nothing();  // NOLINT(clang-analyzer-core.CallAndMessage)
}

int overflow_stack(int depth) {  // NOLINT(misc-no-recursion)
  std::array<volatile char, 1024> padding{};
  return depth < 0 ? 0 : overflow_stack(depth + 1) + padding[0];
}

void throw_on_a_thread() {
  std::thread([] { throw std::runtime_error("bad\nsample"); }).join();
}

// glibc notices while it holds the heap's lock.
void free_twice() {
  void* volatile block = std::malloc(4096);
  void* volatile neighbour = std::malloc(4096);
  std::free(block);
  std::free(block);  // NOLINT(clang-analyzer-unix.Malloc)
  std::free(neighbour);
}

void crash_unwatched(void (*fault)()) {
  const rlimit no_core{};
  ::setrlimit(RLIMIT_CORE, &no_core);
  install_crash_handler();
  fault();
}

void crash_watched(void (*fault)()) {
  std::thread([] {
    while (!pending_crash()) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    (void)std::fprintf(stderr, "published: %s", pending_crash().value_or("").c_str());
    std::_Exit(7);
  }).detach();
  crash_unwatched(fault);
}

TEST(Crash, NamesTheFunctionToTheWatchdog) {
  EXPECT_EXIT(crash_watched(write_through_null), ::testing::ExitedWithCode(7),
              "#0 .*write_through_null.*#1 .*crash_unwatched.*published: crashed with SIGSEGV "
              "\\(Segmentation fault\\) in lockstep::.*::write_through_null\\(\\)$");
}

TEST(Crash, SurvivesABrokenStack) {
  EXPECT_EXIT(crash_watched([] { overflow_stack(0); }), ::testing::ExitedWithCode(7),
              "published: crashed with SIGSEGV .*overflow_stack");
  EXPECT_EXIT(crash_watched(call_null), ::testing::ExitedWithCode(7),
              "published: crashed with SIGSEGV");
}

TEST(Crash, GivesAnUncaughtExceptionsText) {
  EXPECT_EXIT(
      crash_watched(throw_on_a_thread), ::testing::ExitedWithCode(7),
      "published: crashed with an uncaught exception \\(bad sample\\) in .*throw_on_a_thread");
}

TEST(Crash, InsideMallocWithNoWatchdogStillEnds) {
  EXPECT_EXIT(crash_unwatched(free_twice), ::testing::KilledBySignal(SIGABRT),
              "crashed with SIGABRT");
}

}  // namespace
}  // namespace lockstep
