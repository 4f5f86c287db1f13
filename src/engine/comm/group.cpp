#include "engine/comm/group.h"

#include <ATen/ops/empty_like.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>

namespace lockstep {
namespace {

// Up to here a message rides on the link, which saves the engine's round trips.
constexpr std::size_t kSmallBytes = 4096;

at::Tensor tensor_over(std::string& bytes) {
  return at::from_blob(bytes.data(), {static_cast<std::int64_t>(bytes.size())}, at::kByte);
}

/// What the link carries: a small message itself, or a large one's size.
std::string announce(const std::string& bytes) {
  return bytes.size() <= kSmallBytes ? '=' + bytes : std::to_string(bytes.size());
}
bool is_whole(const std::string& announcement) { return announcement.starts_with('='); }
std::string room_for(const std::string& announcement) {
  return is_whole(announcement) ? announcement.substr(1)
                                : std::string(std::stoull(announcement), '\0');
}

}  // namespace

Group::Group(JobLink& link, std::unique_ptr<Engine> engine)
    : link_(link), engine_(std::move(engine)), rank_(link.rank()), size_(link.world_size()) {}

template <typename Call>
void Group::guarded(const Call& call) {
  if (!engine_) return;
  try {
    call();
  } catch (const c10::AcceleratorError& error) {  // No echo, but this rank's own.
    link_.fail(error.what_without_backtrace(), 1);
  } catch (const std::exception& error) {
    link_.fail_secondary(error.what());
  }
}

template <typename Call>
void Group::waiting_in(const char* name, const Call& call) {
  link_.enter_collective(name);
  guarded(call);
  link_.leave_collective();
}

void Group::start_all_reduce(const at::Tensor& values) {
  guarded([&] { engine_->start_all_reduce(values); });
}

void Group::start_compressed_all_reduce(const at::Tensor& values) {
  guarded([&] { engine_->start_compressed_all_reduce(values); });
}

void Group::finish_all_reduces(const char* name) {
  waiting_in(name, [&] { engine_->finish_all_reduces(); });
}

void Group::all_reduce(const char* name, const at::Tensor& values) {
  start_all_reduce(values);
  finish_all_reduces(name);
}

void Group::broadcast(const char* name, const at::Tensor& values, int root) {
  waiting_in(name, [&] { engine_->broadcast(values, root); });
}

void Group::all_to_all(const char* name, const std::vector<at::Tensor>& sends,
                       const std::vector<at::Tensor>& receives) {
  waiting_in(name, [&] { engine_->all_to_all(sends, receives); });
}

Wait Group::start_reduce_scatter(const char* name, const at::Tensor& whole, const at::Tensor& sum) {
  const std::vector<at::Tensor> parts = whole.split(sum.numel());
  std::vector<at::Tensor> received{at::empty_like(parts[0])};
  Wait wait;
  waiting_in(name, [&] {
    wait = engine_->start_reduce_scatter(whole, received[0]);
    if (wait) return;
    while (std::ssize(received) < size_) received.push_back(at::empty_like(parts[0]));
    received[rank_] = parts[rank_];
    engine_->all_to_all(parts, received);
  });
  if (wait) {
    return [wait, sum, addend = received[0]] {
      wait();
      sum.add_(addend);
    };
  }
  for (const at::Tensor& addend : engine_ ? received : parts) sum.add_(addend);
  return [] {};
}

Wait Group::start_all_gather(const char* name, const at::Tensor& whole, const at::Tensor& part) {
  const std::vector<at::Tensor> parts = whole.split(part.numel());
  Wait wait;
  waiting_in(name, [&] {
    wait = engine_->start_all_gather(whole, part);
    if (!wait) engine_->all_to_all(std::vector(size_, part), parts);
  });
  if (wait) return wait;
  if (parts[rank_].data_ptr() != part.data_ptr()) parts[rank_].copy_(part);
  return [] {};
}

void Group::download(const char* name, const at::Tensor& from, const at::Tensor& to) {
  if (from.is_cpu()) return (void)to.copy_(from);
  link_.enter_collective(name);
  to.copy_(from);
  link_.leave_collective();
}

std::string Group::broadcast_bytes(const char* name, std::string bytes, int root) {
  const std::string announcement = link_.broadcast(name, announce(bytes), root);
  if (rank_ != root) bytes = room_for(announcement);
  if (!is_whole(announcement)) broadcast(name, tensor_over(bytes), root);
  return bytes;
}

std::vector<std::string> Group::all_gather_bytes(const char* name, std::string bytes) {
  const auto announcements = link_.all_gather(name, announce(bytes));
  std::vector<std::string> all(size_);
  all[rank_] = std::move(bytes);
  for (int rank = 0; rank < size_; ++rank) {
    if (rank != rank_) all[rank] = room_for(announcements[rank]);
    if (!is_whole(announcements[rank])) broadcast(name, tensor_over(all[rank]), rank);
  }
  return all;
}

}  // namespace lockstep
