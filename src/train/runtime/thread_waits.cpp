#include "train/runtime/thread_waits.h"

#include <ATen/Parallel.h>
#include <dlfcn.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/os/running_clock.h"

namespace lockstep {
namespace {

CpuUsage usage_at(double clock) {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  const auto seconds = [](timeval time) {
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) * 1e-6;
  };
  return {clock, seconds(usage.ru_utime) + seconds(usage.ru_stime), usage.ru_nivcsw};
}

/// Of the runtime that LibTorch has brought.
template <typename Function>
Function* openmp_function(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_DEFAULT, name));
}

/// Until the result is dropped.
std::shared_ptr<void> make_threads_sleep() {
  // LLVM's and Intel's runtimes have a call for it.
  if (auto* const set = openmp_function<void(int)>("kmp_set_blocktime")) {
    const int before = openmp_function<int()>("kmp_get_blocktime")();
    set(0);
    return {nullptr, [set, before](void* /*nothing*/) { set(before); }};
  }
  // GCC's has none, but its manual promises no spinning while it has more threads than there are
  // processors. So it gets an idle team, which lasts as long as the thread that began it.
  auto* const parallel =
      openmp_function<void(void (*)(void*), void*, unsigned, unsigned)>("GOMP_parallel");
  auto* const count_processors = openmp_function<int()>("omp_get_num_procs");
  if (parallel == nullptr || count_processors == nullptr) return nullptr;
  // It ends the process if a thread cannot be had, so a rank never asks for many more than it has.
  const int team = std::max(count_processors() - at::get_num_threads(), 0) + 2;
  if (team > std::max(at::get_num_threads() + 2, 16)) return nullptr;
  return std::make_shared<std::jthread>([parallel, team](const std::stop_token& stop) {
    parallel([](void* /*nothing*/) {}, nullptr, team, 0);
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait(lock, stop, [] { return false; });
  });
}

}  // namespace

void ThreadWaits::adapt() {
  const int threads = at::get_num_threads();
  if (threads == 1) return;
  const double clock = steady_now().count();
  if (!crowding_) crowding_.emplace(usage_at(clock));
  if (!crowding_->is_due(clock)) return;
  sleeping_.reset();
  if (crowding_->look(usage_at(clock), threads)) sleeping_ = make_threads_sleep();
}

void ThreadWaits::restore() {
  crowding_.reset();
  sleeping_.reset();
}

}  // namespace lockstep
