#pragma once
#include <atomic>
#include <mutex>
#include <string_view>

#include "cluster/link/stall_diagnosis.h"

namespace lockstep {

/// Where this rank is. Its threads write here, cheaply, and the watchdog reads. Thread-safe.
class RankProgress {
 public:
  void set_place(std::int64_t step, const char* phase, bool timed) {
    const std::scoped_lock lock(mutex_);
    step_ = step;
    phase_ = phase;
    timed_ = timed;
    note_progress();
  }

  /// `name` must live until leave_collective().
  void enter_collective(std::string_view name) {
    const std::scoped_lock lock(mutex_);
    if (depth_++ == 0) {
      collective_ = name.empty() ? "a collective" : name;
      ++sequence_;
      waits_since_ = std::chrono::steady_clock::now();
    }
    note_progress();
  }

  void leave_collective() {
    const std::scoped_lock lock(mutex_);
    if (depth_ == 1) waited_ += std::chrono::steady_clock::now() - waits_since_;
    if (depth_ > 0) --depth_;
    note_progress();
  }

  /// A thread starts (+1) or ends (-1) a wait for another rank's key.
  void add_key_waiter(int change) {
    const std::scoped_lock lock(mutex_);
    key_waiters_ += change;
    note_progress();
  }

  /// Reported until the next progress, unless there has been some since `as_of`.
  void set_stack(std::string stack, std::uint64_t as_of) {
    const std::scoped_lock lock(mutex_);
    stack_ = std::move(stack);
    stack_as_of_ = as_of;
  }

  /// Likewise.
  void set_gpu_state(GpuState state, std::uint64_t as_of) {
    const std::scoped_lock lock(mutex_);
    gpu_ = state;
    gpu_as_of_ = as_of;
  }

  void note_progress() { progress_.fetch_add(1, std::memory_order_relaxed); }
  /// Changes with all progress. Read it after report(), so that a new place never looks idle.
  [[nodiscard]] std::uint64_t progress() const { return progress_.load(std::memory_order_relaxed); }

  /// All but `idle`, which only the watchdog's clock can tell.
  [[nodiscard]] RankReport report() const {
    const std::scoped_lock lock(mutex_);
    RankReport report{.step = step_, .phase = phase_, .timed = timed_};
    report.waited =
        waited_ + (depth_ > 0 ? std::chrono::steady_clock::now() - waits_since_ : Seconds{0});
    if (stack_as_of_ == progress() && timed_ && depth_ == 0) report.stack = stack_;
    const GpuState gpu = gpu_as_of_ == progress() ? gpu_ : GpuState::kIdle;
    if (gpu == GpuState::kBusy) {  // Whatever its host waits in, the others wait for this rank.
      report.gpu_is_busy = true;
    } else if (depth_ > 0) {
      report.waiting_in = collective_;
      report.sequence = sequence_;
    } else if (gpu == GpuState::kWaitsForPeers) {
      report.waiting_in = "a collective of NCCL";
    } else if (key_waiters_ > 0) {
      report.waiting_in = "the exchange of addresses";
    }
    return report;
  }

 private:
  mutable std::mutex mutex_;
  std::int64_t step_ = 0;
  const char* phase_ = "start-up";
  bool timed_ = false;
  std::string_view collective_;
  std::int64_t sequence_ = 0;
  std::string stack_;
  std::uint64_t stack_as_of_ = 0;
  GpuState gpu_ = GpuState::kIdle;
  std::uint64_t gpu_as_of_ = 0;
  std::chrono::steady_clock::time_point waits_since_;
  Seconds waited_{0};
  int depth_ = 0;
  int key_waiters_ = 0;
  std::atomic<std::uint64_t> progress_ = 0;
};

}  // namespace lockstep
