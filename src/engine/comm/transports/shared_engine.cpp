#include <algorithm>
#include <cstring>
#include <span>
#include <system_error>

#include "base/console.h"
#include "cluster/link/job_link.h"
#include "engine/comm/engine.h"
#include "engine/comm/node_memory.h"
#include "engine/comm/vector_kernels.h"

namespace lockstep {
namespace {

constexpr std::size_t kSlotBytes = std::size_t{512} * 1024;  // Small enough to stay in cache.
constexpr std::size_t kCacheLine = 64;
constexpr std::size_t kHalvesFromBytes = 2048;
constexpr std::size_t kShardFromBytes = std::size_t{16} * 1024;

std::span<std::byte> bytes_of(const at::Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.data_ptr()), tensor.nbytes()};
}

/// The part of `whole` that lies in [begin, begin + count).
template <typename T>
std::span<T> window(std::span<T> whole, std::size_t begin, std::size_t count) {
  begin = std::min(begin, whole.size());
  return whole.subspan(begin, std::min(count, whole.size() - begin));
}

/// Each rank has two slots and alternates between them from round to round. A round holds at least
/// one barrier, so a slot is not written again before every rank has finished reading it.
class SharedEngine final : public Engine {
 public:
  SharedEngine(std::unique_ptr<NodeMemory> memory, int rank, int size)
      : memory_(std::move(memory)), rank_(rank), size_(size) {}

  [[nodiscard]] bool overlaps() const override { return false; }
  void start_all_reduce(const at::Tensor& values) override { started_.push_back(values); }

  void finish_all_reduces() override {
    for (const at::Tensor& values : std::exchange(started_, {})) {
      const auto count = static_cast<std::size_t>(values.numel());
      if (values.scalar_type() == at::kDouble) {
        all_reduce(std::span(values.data_ptr<double>(), count));
      } else {
        all_reduce(std::span(values.data_ptr<float>(), count));
      }
    }
  }

  void broadcast(const at::Tensor& values, int root) override {
    const auto bytes = bytes_of(values);
    for (std::size_t done = 0; done < bytes.size(); done += kSlotBytes, ++round_) {
      const auto chunk = window(bytes, done, kSlotBytes);
      if (rank_ == root) std::ranges::copy(chunk, slot<std::byte>(root));
      memory_->barrier();
      if (rank_ != root) std::copy_n(slot<std::byte>(root), chunk.size(), chunk.begin());
    }
  }

  void all_to_all(const std::vector<at::Tensor>& sends,
                  const std::vector<at::Tensor>& receives) override {
    // A slot holds one lane for each peer; in a rank's own lane it says whether it has more to
    // send.
    const std::size_t lane = kSlotBytes / size_ / kCacheLine * kCacheLine;
    bool more = true;
    for (std::size_t done = 0; more; done += lane, ++round_) {
      more = false;
      for (int peer = 0; peer < size_; ++peer) {
        if (peer == rank_) continue;
        const auto bytes = bytes_of(sends[peer]);
        std::ranges::copy(window(bytes, done, lane), slot<std::byte>(rank_) + peer * lane);
        more = more || bytes.size() > done + lane;
      }
      slot<bool>(rank_)[rank_ * lane] = more;
      memory_->barrier();
      for (int peer = 0; peer < size_; ++peer) {
        if (peer == rank_) continue;
        const auto chunk = window(bytes_of(receives[peer]), done, lane);
        std::copy_n(slot<std::byte>(peer) + rank_ * lane, chunk.size(), chunk.begin());
        more = more || slot<bool>(peer)[peer * lane];
      }
    }
  }

 private:
  template <typename T>
  [[nodiscard]] T* slot(int rank) const {
    return reinterpret_cast<T*>(memory_->data() + (round_ % 2 * size_ + rank) * kSlotBytes);
  }

  template <typename Real>
  void all_reduce(std::span<Real> values) {
    constexpr std::size_t kChunk = kSlotBytes / sizeof(Real);
    for (std::size_t done = 0; done < values.size(); done += kChunk, ++round_) {
      const auto chunk = window(values, done, kChunk);
      if (size_ == 2 && chunk.size_bytes() >= kHalvesFromBytes) {
        sum_by_halves(chunk);
        continue;
      }
      std::ranges::copy(chunk, slot<Real>(rank_));
      memory_->barrier();
      chunk.size_bytes() < kShardFromBytes ? sum_slots(chunk, 0) : sum_by_shards(chunk);
    }
  }

  /// Each of two ranks lends the other a half, and gets its sum back in the same place. A cache
  /// line then crosses between the cores only when it has something to carry.
  template <typename Real>
  void sum_by_halves(std::span<Real> chunk) {
    const std::size_t half = chunk.size() / 2 / kCacheLine * kCacheLine;
    const auto part = [&](int rank) { return rank == 0 ? chunk.first(half) : chunk.subspan(half); };
    const int peer = 1 - rank_;
    std::ranges::copy(part(peer), slot<Real>(rank_));
    memory_->barrier();
    kernels::add_to_both(part(rank_).data(), slot<Real>(peer), part(rank_).size());
    memory_->barrier();
    std::copy_n(slot<Real>(rank_), part(peer).size(), part(peer).begin());
  }

  template <typename Real>
  void sum_slots(std::span<Real> sum, std::size_t offset) const {
    std::copy_n(slot<Real>(0) + offset, sum.size(), sum.begin());
    for (int peer = 1; peer < size_; ++peer) {
      kernels::add(sum.data(), slot<Real>(peer) + offset, sum.size());
    }
  }

  /// Costs a second barrier, but each rank adds only its share.
  template <typename Real>
  void sum_by_shards(std::span<Real> chunk) {
    const std::size_t shard = (chunk.size() / size_ / kCacheLine + 1) * kCacheLine;
    const auto part = [&](int rank) { return window(chunk, rank * shard, shard); };
    const auto offset = [&](int rank) { return part(rank).data() - chunk.data(); };
    sum_slots(part(rank_), offset(rank_));
    std::ranges::copy(part(rank_), slot<Real>(rank_) + offset(rank_));
    memory_->barrier();
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      std::copy_n(slot<Real>(peer) + offset(peer), part(peer).size(), part(peer).begin());
    }
  }

  std::unique_ptr<NodeMemory> memory_;
  int rank_;
  int size_;
  std::size_t round_ = 0;
  std::vector<at::Tensor> started_;
};

}  // namespace

std::unique_ptr<Engine> make_shared_engine(JobLink& link, bool own_cores) {
  const Member& me = link.self();
  const int size = link.node_size();

  std::unique_ptr<NodeMemory> memory;
  std::string obstacle;
  const auto attach = [&](const std::string& handle) {
    try {
      memory = std::make_unique<NodeMemory>(handle, 2 * kSlotBytes * size, size, own_cores);
    } catch (const std::system_error& error) {
      obstacle = me.host + " (" + error.what() + ")";
    }
  };
  if (me.local_rank == 0) attach({});
  const std::string handle = link.decide_by_node(
      "start-up", memory ? memory->handle() : "",
      [](const auto& handles) { return std::vector(handles.size(), handles.front()); });
  if (me.local_rank != 0 && !handle.empty()) attach(handle);
  if (const std::string where = link.first_nonempty("start-up", obstacle); !where.empty()) {
    console::warn("ranks cannot share memory on " + where + ", so they use Gloo, which is slower");
    return nullptr;
  }
  return std::make_unique<SharedEngine>(std::move(memory), me.local_rank, size);
}

}  // namespace lockstep
