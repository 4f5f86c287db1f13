#include "run/mlflow/background_uploader.h"

#include <fmt/format.h>
#include <pthread.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "base/console.h"

namespace lockstep::mlflow {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr Seconds kInterval{2};
constexpr Seconds kLongestPause{30};
constexpr Seconds kLongestPauseAsked{600};
constexpr Seconds kFinalPause{1};
// A request from before the end may hang on a server that has since come back.
constexpr Seconds kPatienceForEarlierRequest{3};

/// With jitter, so that the jobs of a cluster do not all come back at once.
Seconds back_off(int failures) {
  std::random_device device;
  return std::min(kLongestPause, Seconds(std::exp2(std::min(failures - 1, 10)))) *
         std::uniform_real_distribution(0.75, 1.0)(device);
}

}  // namespace

BackgroundUploader::BackgroundUploader(const Spool& spool, Server server)
    : uri_(server.uri),
      delivery_(
          spool, std::move(server), [this](const std::string& message) { warn(message); },
          [this](Clock::time_point began) { return is_cancelled(began); }),
      thread_([this] { run(); }) {
  pthread_setname_np(thread_.native_handle(), "mlflow");
}

BackgroundUploader::~BackgroundUploader() {
  if (!thread_.joinable()) return;
  hush();
  try {
    finish({});
  } catch (const std::exception& error) {
    console::record(error.what());
  }
}

void BackgroundUploader::warn(const std::string& message) const {
  hushed_ ? console::record(message) : console::warn(message);
}

bool BackgroundUploader::is_cancelled(Clock::time_point request_began) {
  const std::scoped_lock lock(mutex_);
  if (!finishing_since_) return false;
  const Seconds spent = Clock::now() - *finishing_since_;
  return spent >= patience_.in_all ||
         (request_began < *finishing_since_ && spent >= kPatienceForEarlierRequest);
}

Seconds BackgroundUploader::attempt() {
  Seconds asked{0};
  try {
    delivery_.catch_up();
    if (failures_ > 0) console::record("MLflow is up to date again");
    failures_ = 0;
    if (!std::exchange(has_announced_, true)) {
      (hushed_ ? console::record : console::info)("MLflow run: " + delivery_.where());
    }
    return kInterval;
  } catch (const Unavailable& error) {
    failure_ = error.what();
    asked = std::clamp(Seconds(error.retry_after), Seconds(0), kLongestPauseAsked);
  } catch (const std::exception& error) {
    failure_ = error.what();
  }
  not_before_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(asked);
  return std::max(asked, back_off(++failures_));
}

void BackgroundUploader::run() {
  std::unique_lock lock(mutex_);
  while (!finishing_since_) {
    lock.unlock();
    const Seconds pause = attempt();
    lock.lock();
    if (failures_ == 1 && !finishing_since_) {
      warn(fmt::format("cannot log to MLflow at {}: {}; training goes on, and entries wait in {}",
                       uri_, failure_, delivery_.spool().run_dir().string()));
    }
    wake_.wait_for(lock, pause, [&] { return finishing_since_.has_value(); });
  }
  const Clock::time_point since = *finishing_since_;
  const Deadline patience = patience_;
  lock.unlock();
  for (auto next = not_before_; std::max(next, Clock::now()) < since + patience.in_all;) {
    std::this_thread::sleep_until(next);
    attempt();
    if (failures_ == 0 || Clock::now() >= since + patience.for_retries) return;
    next = std::max(not_before_,
                    Clock::now() + std::chrono::duration_cast<Clock::duration>(kFinalPause));
  }
}

void BackgroundUploader::finish(const Deadline& patience) {
  {
    const std::scoped_lock lock(mutex_);
    finishing_since_ = Clock::now();
    patience_ = patience;
  }
  wake_.notify_one();
  thread_.join();
  const std::string unsent = describe_unsent(delivery_.spool());
  if (unsent.empty()) return;
  warn(fmt::format("not sent to MLflow at {} ({}): {}\n  fix: run `{}` later", uri_,
                   failures_ > 0 ? failure_ : kHeldBackReason, unsent,
                   delivery_.spool().sync_command()));
}

}  // namespace lockstep::mlflow
