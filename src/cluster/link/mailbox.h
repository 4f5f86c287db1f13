#pragma once
#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>

#include "base/net/message.h"
#include "base/os/unique_fd.h"

namespace lockstep {

/// Carries messages between a rank's threads and its watchdog. Thread-safe.
class Mailbox {
 public:
  Mailbox();

  // For the rank's threads.
  /// Returns false if the watchdog has ended.
  [[nodiscard]] bool post(Message message);
  /// Waits for the result of the collective that was posted.
  [[nodiscard]] std::vector<std::string> await_result();
  /// Waits for the answer to the kGet that was posted with this number.
  [[nodiscard]] std::string await_value(std::int64_t request);
  /// Takes no more messages, and asks the watchdog to end.
  void close();
  [[nodiscard]] bool stop_hinted() const { return stop_hinted_; }
  /// Returns whether this is news.
  bool raise_stop_hint() { return !stop_hinted_.exchange(true); }

  // For the watchdog.
  /// An eventfd, which post() and close() make readable.
  [[nodiscard]] int doorbell() const { return doorbell_.get(); }
  [[nodiscard]] std::vector<Message> collect();
  [[nodiscard]] bool closed() const { return closed_; }
  /// Takes a kResult or a kValue.
  void deliver(Message message);
  /// Takes a kResult that is also on its way to other ranks. The waiting thread makes the copy.
  void deliver(SharedMessage result);

 private:
  void ring() const;

  UniqueFd doorbell_;
  std::atomic<bool> closed_ = false;
  std::atomic<bool> stop_hinted_ = false;
  std::mutex mutex_;
  std::condition_variable delivered_;
  std::vector<Message> posted_;
  std::optional<Message> result_;
  SharedMessage shared_result_;
  std::map<std::int64_t, std::string> values_;
};

}  // namespace lockstep
