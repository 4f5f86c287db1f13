#include "run/loggers/logger_thread.h"

#include <pthread.h>

#include <condition_variable>
#include <deque>
#include <mutex>

#include "base/console.h"

namespace lockstep {
namespace {

constexpr std::size_t kMostCalls = 100'000;

}  // namespace

struct LoggerThread::Queue {
  void serve() {
    std::unique_lock lock(mutex);
    while (true) {
      has_work.wait(lock, [&] { return closed || !calls.empty(); });
      if (closed) return;
      const Call call = std::move(calls.front());
      calls.pop_front();
      lock.unlock();
      make(call);
      lock.lock();
      ++ended;
      has_ended.notify_all();
    }
  }

  void make(const Call& call) {
    std::string cause = "it threw what is no std::exception";
    try {
      return call(*logger);
    } catch (const std::exception& error) {
      cause = error.what();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the cause is set above.
    }
    if (!std::exchange(has_failed, true)) {
      console::warn("a logger failed, and training goes on: " + cause);
    }
  }

  std::shared_ptr<Logger> logger;
  std::mutex mutex;
  std::condition_variable has_work;
  std::condition_variable has_ended;
  std::deque<Call> calls;
  std::uint64_t posted = 0;
  std::uint64_t ended = 0;
  bool closed = false;
  bool has_dropped = false;
  bool has_failed = false;  ///< The thread's own.
};

LoggerThread::LoggerThread(std::shared_ptr<Logger> logger) : queue_(std::make_shared<Queue>()) {
  queue_->logger = std::move(logger);
  thread_ = std::thread([queue = queue_] { queue->serve(); });
  pthread_setname_np(thread_.native_handle(), "logger");
}

LoggerThread::~LoggerThread() {
  std::unique_lock lock(queue_->mutex);
  queue_->closed = true;
  const bool idle = queue_->ended == queue_->posted;
  lock.unlock();
  queue_->has_work.notify_one();
  idle ? thread_.join() : thread_.detach();
}

const std::shared_ptr<Logger>& LoggerThread::logger() const { return queue_->logger; }

void LoggerThread::post(Call call) {
  {
    const std::scoped_lock lock(queue_->mutex);
    queue_->calls.push_back(std::move(call));
    ++queue_->posted;
  }
  queue_->has_work.notify_one();
}

void LoggerThread::post_unless_behind(Call call) {
  std::unique_lock lock(queue_->mutex);
  const bool behind = queue_->calls.size() >= kMostCalls;
  const bool is_news = behind && !std::exchange(queue_->has_dropped, true);
  lock.unlock();
  if (is_news) console::warn("a logger has fallen far behind, and misses steps");
  if (!behind) post(std::move(call));
}

bool LoggerThread::wait_until(std::chrono::steady_clock::time_point deadline) {
  std::unique_lock lock(queue_->mutex);
  const std::uint64_t posted = queue_->posted;
  return queue_->has_ended.wait_until(lock, deadline, [&] { return queue_->ended >= posted; });
}

}  // namespace lockstep
