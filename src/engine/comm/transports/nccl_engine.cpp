#include <ATen/ops/zeros.h>
#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <mutex>

#include "cluster/link/job_link.h"
#include "engine/comm/engine.h"
#include "engine/gpu/nccl.h"
#include "engine/torch_compat/streams.h"

namespace lockstep {
namespace {

Nccl::Type nccl_type_of(const at::Tensor& values) {
  switch (values.scalar_type()) {
    case at::kFloat:
      return Nccl::kFloat;
    case at::kDouble:
      return Nccl::kDouble;
    case at::kBFloat16:
      return Nccl::kBfloat16;
    default:
      throw std::logic_error("NCCL was asked to sum a " + values.toString());
  }
}

/// Collectives run in order on a stream of their own, each behind what the caller's stream holds.
/// A Wait makes the caller's stream follow in turn, and never the host. Until then it holds the
/// tensors, so the allocator cannot hand their memory to a kernel that would overtake NCCL's.
class NcclEngine final : public NetworkEngine {
 public:
  NcclEngine(JobLink& link, c10::Device device)
      : link_(link),
        stream_(torch_compat::side_stream(device, /*is_urgent=*/true)),
        raw_stream_(static_cast<Nccl::Stream>(torch_compat::cuda_handle_of(stream_))) {
    Nccl::UniqueId id{};
    if (link.rank() == 0) check(nccl_.get_unique_id(&id));
    const std::string shared = link.broadcast("starting NCCL", {id.bytes.begin(), id.bytes.end()});
    std::ranges::copy(shared, id.bytes.begin());

    // The first collective connects, so a bad network shows now and not in a backward pass.
    link.enter_collective("starting NCCL");
    check(nccl_.init_rank(&comm_, link.world_size(), id, link.rank()));
    start_all_reduce(at::zeros({1}, at::TensorOptions(at::kFloat).device(device)));
    finish_all_reduces();
    link.leave_collective();
  }
  NcclEngine(const NcclEngine&) = delete;
  NcclEngine& operator=(const NcclEngine&) = delete;
  ~NcclEngine() override {
    if (std::uncaught_exceptions() == 0) nccl_.destroy(comm_);  // It waits for the other ranks.
  }

  void start_all_reduce(const at::Tensor& values) override {
    started_.push_back(enqueue({values}, [&] {
      return nccl_.all_reduce(values.data_ptr(), values.data_ptr(), values.numel(),
                              nccl_type_of(values), Nccl::kSum, comm_, raw_stream_);
    }));
  }

  void broadcast(const at::Tensor& values, int root) override {
    if (values.numel() == 0) return;
    enqueue({values}, [&] {
      return nccl_.broadcast(values.data_ptr(), values.data_ptr(), values.nbytes(), Nccl::kByte,
                             root, comm_, raw_stream_);
    })();
  }

  void all_to_all(const std::vector<at::Tensor>& sends,
                  const std::vector<at::Tensor>& receives) override {
    const auto transfer = [&](const auto& function, const at::Tensor& tensor, int peer) {
      if (peer == link_.rank() || tensor.numel() == 0) return;
      check(function(tensor.data_ptr(), tensor.nbytes(), Nccl::kByte, peer, comm_, raw_stream_));
    };
    enqueue({}, [&] {
      check(nccl_.group_start());
      for (int peer = 0; peer < link_.world_size(); ++peer) {
        transfer(nccl_.send, sends[peer], peer);
        transfer(nccl_.receive, receives[peer], peer);
      }
      return nccl_.group_end();
    })();
  }

  Wait start_reduce_scatter(const at::Tensor& whole, const at::Tensor& part) override {
    return enqueue({whole, part}, [&] {
      return nccl_.reduce_scatter(whole.data_ptr(), part.data_ptr(), part.numel(),
                                  nccl_type_of(part), Nccl::kSum, comm_, raw_stream_);
    });
  }

  Wait start_all_gather(const at::Tensor& whole, const at::Tensor& part) override {
    return enqueue({whole, part}, [&] {
      return nccl_.all_gather(part.data_ptr(), whole.data_ptr(), part.nbytes(), Nccl::kByte, comm_,
                              raw_stream_);
    });
  }

  bool is_held_by_peers() override {
    Nccl::Result error = Nccl::kSuccess;
    check(nccl_.get_async_error(comm_, &error));
    check(error);
    const std::scoped_lock lock(mutex_);
    forget_finished();
    return !queued_.empty() && queued_.front()->ready.query();
  }

 private:
  struct Collective {
    explicit Collective(c10::DeviceType type) : ready(type), done(type) {}
    c10::Event ready;  ///< This GPU has done all that comes before it.
    c10::Event done;
  };

  template <typename Call>
  Wait enqueue(std::vector<at::Tensor> tensors, const Call& call) {
    const auto collective = std::make_shared<Collective>(stream_.device_type());
    collective->ready.record(torch_compat::current_stream(stream_.device()));
    collective->ready.block(stream_);
    std::unique_lock lock(mutex_);
    forget_finished();
    queued_.push_back(collective);
    lock.unlock();
    check(call());  // It may block, to connect or because its queue is full.
    lock.lock();
    collective->done.record(stream_);
    return [collective, tensors = std::move(tensors), device = stream_.device()] {
      collective->done.block(torch_compat::current_stream(device));
    };
  }

  void forget_finished() {
    const auto is_over = [](const c10::Event& done) {
      return done.was_marked_for_recording() && done.query();
    };
    while (!queued_.empty() && is_over(queued_.front()->done)) queued_.pop_front();
  }

  void wait_for_all_reduces() override {
    for (const Wait& wait : std::exchange(started_, {})) wait();
  }

  /// Fails the job from here, since nothing may wait for the other ranks on the way out.
  void check(Nccl::Result result) const {
    if (result == Nccl::kSuccess || result == Nccl::kInProgress) return;
    const std::string cause =
        fmt::format("NCCL failed: {}: {}", nccl_.error_string(result), nccl_.last_error(comm_));
    if (result == Nccl::kRemoteError || result == Nccl::kSystemError) link_.fail_secondary(cause);
    link_.fail(cause, 1);
  }

  JobLink& link_;
  Nccl nccl_;
  c10::Stream stream_;
  Nccl::Stream raw_stream_;
  Nccl::Comm comm_ = nullptr;
  std::vector<Wait> started_;
  std::mutex mutex_;  // For the rest, which the GPU's watch reads too.
  std::deque<std::shared_ptr<Collective>> queued_;
};

}  // namespace

std::unique_ptr<Engine> make_nccl_engine(JobLink& link, c10::Device device) {
  if (!RuntimeLibrary("libnccl.so.2").is_open()) {
    throw UsageError(
        "this LibTorch comes without libnccl.so.2, and no other was found",
        "put one on LD_LIBRARY_PATH, or exchange through the host with --backend gloo");
  }
  return std::make_unique<NcclEngine>(link, device);
}

}  // namespace lockstep
