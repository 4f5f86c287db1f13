#include <ATen/ops/empty_like.h>
#include <sched.h>

#include <bit>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "cluster/link/job_link.h"
#include "engine/comm/engine.h"
#include "engine/torch_compat/gloo.h"

namespace lockstep {
namespace {

/// Only the watchdog can tell a slow rank from a lost one.
constexpr std::chrono::days kNeverGiveUp{20};

/// Gloo swaps its addresses through the job's link, and needs only set, get and wait.
class LinkStore final : public c10d::Store {
 public:
  LinkStore(JobLink& link, std::string prefix) : link_(link), prefix_(std::move(prefix)) {}

  void set(const std::string& key, const std::vector<uint8_t>& value) override {
    link_.put(prefix_ + key, std::string(value.begin(), value.end()));
  }
  std::vector<uint8_t> get(const std::string& key) override {
    const std::string value = link_.get(prefix_ + key);
    return {value.begin(), value.end()};
  }
  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) get(key);
  }
  void wait(const std::vector<std::string>& keys, const std::chrono::milliseconds&) override {
    wait(keys);
  }
  c10::intrusive_ptr<Store> clone() override {
    return c10::make_intrusive<LinkStore>(link_, prefix_);
  }
  bool check(const std::vector<std::string>&) override { unsupported(); }
  int64_t add(const std::string&, int64_t) override { unsupported(); }
  bool deleteKey(const std::string&) override { unsupported(); }
  int64_t getNumKeys() override { unsupported(); }

 private:
  [[noreturn]] static void unsupported() {
    throw std::logic_error("c10d asked its store for more than set, get and wait");
  }

  JobLink& link_;
  std::string prefix_;
};

/// Gloo knows only some element types; bytes serve for all of them.
std::vector<at::Tensor> as_bytes(const at::Tensor& tensor) {
  return {tensor.view(-1).view(at::kByte)};
}

// A round trip between nodes takes about as long as sending this much.
constexpr std::size_t kBytesOfLatency = std::size_t{128} << 10U;
// Only Gloo's own all-reduce advances during the backward pass, and full buckets are this large.
constexpr std::size_t kOverlapsFromBytes = std::size_t{1} << 20U;

/// A ring sends the fewest bytes, but in 2 (ranks - 1) rounds.
bool doubling_beats_ring(std::size_t bytes, std::size_t ranks) {
  const std::size_t rounds = std::bit_width(ranks) + (std::has_single_bit(ranks) ? -1 : 1);
  return bytes < kOverlapsFromBytes &&
         rounds * (bytes + kBytesOfLatency) < 2 * (ranks - 1) * (bytes / ranks + kBytesOfLatency);
}

/// Threads that start while this lives never take the core from a thread that wakes them. Gloo's
/// would, and then spin for a whole time slice on a lock which that thread holds.
class PoliteThreads {
 public:
  PoliteThreads() : applies_(::sched_getscheduler(0) == SCHED_OTHER) { choose(SCHED_BATCH); }
  PoliteThreads(const PoliteThreads&) = delete;
  PoliteThreads& operator=(const PoliteThreads&) = delete;
  ~PoliteThreads() { choose(SCHED_OTHER); }

 private:
  void choose(int policy) const {
    const sched_param none{};
    if (applies_) ::sched_setscheduler(0, policy, &none);
  }

  bool applies_;
};

class GlooEngine final : public NetworkEngine {
 public:
  explicit GlooEngine(c10::intrusive_ptr<c10d::Backend> gloo) : gloo_(std::move(gloo)) {}

  void start_all_reduce(const at::Tensor& values) override {
    if (doubling_beats_ring(values.nbytes(), gloo_->getSize())) return small_.push_back(values);
    std::vector<at::Tensor> tensors{values};
    started_.push_back(gloo_->allreduce(tensors));
  }
  void wait_for_all_reduces() override {
    for (const at::Tensor& values : std::exchange(small_, {})) sum_by_doubling(values);
    for (const auto& work : std::exchange(started_, {})) work->wait();
  }

  void broadcast(const at::Tensor& values, int root) override {
    if (values.numel() == 0) return;
    auto bytes = as_bytes(values);
    c10d::BroadcastOptions options;
    options.rootRank = root;
    gloo_->broadcast(bytes, options)->wait();
  }

  void all_to_all(const std::vector<at::Tensor>& sends,
                  const std::vector<at::Tensor>& receives) override {
    const int rank = gloo_->getRank();
    const int size = gloo_->getSize();
    std::vector<c10::intrusive_ptr<c10d::Work>> transfers;
    for (int distance = 1; distance < size; ++distance) {  // So that no rank is everyone's first.
      const int from = (rank + size - distance) % size;
      const int to = (rank + distance) % size;
      if (receives[from].numel() > 0) transfers.push_back(receive(receives[from], from));
      if (sends[to].numel() > 0) transfers.push_back(send(sends[to], to));
    }
    for (const auto& transfer : transfers) transfer->wait();
  }

 private:
  c10::intrusive_ptr<c10d::Work> send(const at::Tensor& values, int to) {
    auto bytes = as_bytes(values);
    return gloo_->send(bytes, to, 0);
  }
  c10::intrusive_ptr<c10d::Work> receive(const at::Tensor& values, int from) {
    auto bytes = as_bytes(values);
    return gloo_->recv(bytes, from, 0);
  }

  /// Pairs swap their sums so far, at ever greater distance; a + b and b + a have the same bits.
  /// Each rank beyond a power of two leaves its part to one within it.
  void sum_by_doubling(const at::Tensor& values) {
    if (values.numel() == 0) return;
    const int rank = gloo_->getRank();
    const int paired = static_cast<int>(std::bit_floor<unsigned>(gloo_->getSize()));
    if (rank >= paired) {
      send(values, rank - paired)->wait();
      receive(values, rank - paired)->wait();
      return;
    }
    const at::Tensor sum = values.variable_data();  // Unseen by autograd, as Gloo's writes are.
    const at::Tensor theirs = at::empty_like(sum);
    const bool has_guest = rank + paired < gloo_->getSize();
    if (has_guest) {
      receive(theirs, rank + paired)->wait();
      sum.add_(theirs);
    }
    for (int distance = 1; distance < paired; distance *= 2) {
      const auto arrival = receive(theirs, rank ^ distance);
      send(sum, rank ^ distance)->wait();
      arrival->wait();
      sum.add_(theirs);
    }
    if (has_guest) send(sum, rank + paired)->wait();
  }

  c10::intrusive_ptr<c10d::Backend> gloo_;
  std::vector<c10::intrusive_ptr<c10d::Work>> started_;
  std::vector<at::Tensor> small_;
};

}  // namespace

std::unique_ptr<Engine> make_gloo_engine(JobLink& link, const std::string& name, int rank, int size,
                                         const std::string& address) {
  const PoliteThreads polite;
  return std::make_unique<GlooEngine>(torch_compat::make_gloo_backend(
      c10::make_intrusive<LinkStore>(link, name + "/"), rank, size, address, kNeverGiveUp));
}

}  // namespace lockstep
