#include "cluster/link/mailbox.h"

#include <lockstep/error.h>
#include <sys/eventfd.h>

#include "base/net/cbor.h"

namespace lockstep {

Mailbox::Mailbox() : doorbell_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!doorbell_) {
    throw Error("cannot start the watchdog: " + std::generic_category().message(errno),
                "raise the limit of open files (ulimit -n)");
  }
}

void Mailbox::ring() const { (void)::eventfd_write(doorbell_.get(), 1); }

bool Mailbox::post(Message message) {
  {
    const std::scoped_lock lock(mutex_);
    if (closed_) return false;
    posted_.push_back(std::move(message));
  }
  ring();
  return true;
}

std::vector<std::string> Mailbox::await_result() {
  std::unique_lock lock(mutex_);
  delivered_.wait(lock, [&] { return result_ || shared_result_; });
  if (auto own = std::exchange(result_, std::nullopt)) return std::move(own->fields);
  const SharedMessage shared = std::exchange(shared_result_, nullptr);
  lock.unlock();
  return shared->fields;
}

std::string Mailbox::await_value(std::int64_t request) {
  std::unique_lock lock(mutex_);
  delivered_.wait(lock, [&] { return values_.contains(request); });
  return std::move(values_.extract(request).mapped());
}

void Mailbox::close() {
  {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
  }
  ring();
}

std::vector<Message> Mailbox::collect() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(posted_, {});
}

void Mailbox::deliver(Message message) {
  {
    const std::scoped_lock lock(mutex_);
    if (message.kind == MessageKind::kValue) {
      values_[from_cbor<std::int64_t>(message.text(0))] = message.take(1);
    } else {
      result_ = std::move(message);
    }
  }
  delivered_.notify_all();
}

void Mailbox::deliver(SharedMessage result) {
  {
    const std::scoped_lock lock(mutex_);
    shared_result_ = std::move(result);
  }
  delivered_.notify_all();
}

}  // namespace lockstep
