#pragma once
#include <c10/core/GradMode.h>
#include <c10/util/ParallelGuard.h>

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

namespace lockstep {

/// Makes items `first`, `first + 1`, ... up to `end` on threads, at most `ahead` of them before
/// they are wanted, and hands them over in order. An exception takes its item's place.
template <typename Item>
class Prefetcher {
 public:
  Prefetcher(std::function<Item(std::int64_t)> make, std::int64_t first, std::int64_t end,
             int threads, int ahead)
      : make_(std::move(make)), claimed_(first), taken_(first), end_(end), ahead_(ahead) {
    for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { work(); });
  }
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;

  /// Waits for the items being made.
  ~Prefetcher() {
    {
      const std::scoped_lock lock(mutex_);
      end_ = 0;
    }
    room_.notify_all();
  }

  [[nodiscard]] Item next() {
    std::unique_lock lock(mutex_);
    arrival_.wait(lock, [&] { return made_.contains(taken_); });
    auto node = made_.extract(taken_++);
    lock.unlock();
    room_.notify_one();
    return node.mapped().get();
  }

 private:
  void work() {
    const c10::ParallelGuard no_further_threads(true);
    const c10::NoGradGuard no_grad;
    std::unique_lock lock(mutex_);
    while (true) {
      room_.wait(lock, [&] { return claimed_ >= end_ || claimed_ < taken_ + ahead_; });
      if (claimed_ >= end_) return;
      const std::int64_t index = claimed_++;
      lock.unlock();
      std::packaged_task<Item(std::int64_t)> task(std::ref(make_));
      task(index);
      lock.lock();
      made_.emplace(index, task.get_future());
      arrival_.notify_one();
    }
  }

  std::function<Item(std::int64_t)> make_;
  std::mutex mutex_;
  std::condition_variable room_;
  std::condition_variable arrival_;
  std::map<std::int64_t, std::future<Item>> made_;
  std::int64_t claimed_;
  std::int64_t taken_;
  std::int64_t end_;
  std::int64_t ahead_;
  std::vector<std::jthread> threads_;  // Last, so that they are joined first.
};

}  // namespace lockstep
