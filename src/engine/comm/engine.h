#pragma once
#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace lockstep {

class JobLink;

/// Ends a collective that was started: what the caller does next comes after it. Call it before
/// the collective's tensors are used or their memory is freed.
using Wait = std::function<void()>;

/// Moves tensors between a fixed set of ranks, numbered from 0. Tensors are contiguous, and all
/// ranks make the same calls in the same order. No call times out: the watchdog ends a stuck job.
class Engine {
 public:
  virtual ~Engine() = default;

  /// Whether a started all-reduce advances while the caller computes.
  [[nodiscard]] virtual bool overlaps() const = 0;
  /// Begins an in-place sum of a float32 or float64 tensor. All ranks end with the same bits.
  virtual void start_all_reduce(const at::Tensor& values) = 0;
  /// The same, but a float32 tensor crosses any network as bfloat16.
  virtual void start_compressed_all_reduce(const at::Tensor& values) { start_all_reduce(values); }
  virtual void finish_all_reduces() = 0;
  virtual void broadcast(const at::Tensor& values, int root) = 0;
  /// Copies `sends[r]` into rank r's `receives[this rank]`. Sizes may differ from pair to pair.
  /// A rank's entries for itself are ignored.
  virtual void all_to_all(const std::vector<at::Tensor>& sends,
                          const std::vector<at::Tensor>& receives) = 0;

  // `whole` is one `part` for each rank. An engine that has nothing better for these than
  // all_to_all starts nothing, and returns an empty Wait.
  virtual Wait start_reduce_scatter(const at::Tensor& /*whole*/, const at::Tensor& /*part*/) {
    return {};
  }
  virtual Wait start_all_gather(const at::Tensor& /*whole*/, const at::Tensor& /*part*/) {
    return {};
  }

  /// Any thread. On a GPU, calls return once their work is queued. Whether the oldest such work
  /// needs only the other ranks to go on. Fails the job if any has failed.
  virtual bool is_held_by_peers() { return false; }
};

/// An engine that may cross a network, and whose start_all_reduce takes bfloat16 too.
class NetworkEngine : public Engine {
 public:
  [[nodiscard]] bool overlaps() const final { return true; }
  void start_compressed_all_reduce(const at::Tensor& values) final;
  void finish_all_reduces() final;

 private:
  virtual void wait_for_all_reduces() = 0;

  std::vector<std::pair<at::Tensor, at::Tensor>> compressed_;  // Each after its original.
};

/// Among the ranks of this node. Every rank of the job must call this together, and all get null
/// if any node cannot share memory.
/// `own_cores`: no two ranks share a CPU, so a waiting one may spin for longer.
[[nodiscard]] std::unique_ptr<Engine> make_shared_engine(JobLink& link, bool own_cores);

/// Among `size` ranks, which alone call this, each with its own number `rank` among them. Listens
/// on the numeric `address`. `name` is unique.
[[nodiscard]] std::unique_ptr<Engine> make_gloo_engine(JobLink& link, const std::string& name,
                                                       int rank, int size,
                                                       const std::string& address);

/// The `node` engine within each node, and Gloo between the nodes' first ranks.
[[nodiscard]] std::unique_ptr<Engine> make_two_level_engine(JobLink& link,
                                                            std::unique_ptr<Engine> node,
                                                            const std::string& address);

/// Among all ranks, each of which has called use_gpu. Takes only that GPU's tensors.
[[nodiscard]] std::unique_ptr<Engine> make_nccl_engine(JobLink& link, c10::Device device);

/// For ranks with a GPU. Host tensors go through `host`, and the GPU's through `gpu` or, if that is
/// null, through `host` by way of a copy.
[[nodiscard]] std::unique_ptr<Engine> make_routing_engine(std::unique_ptr<Engine> host,
                                                          std::unique_ptr<Engine> gpu);

/// Loads the plug-in and starts MPI. Throws UsageError if there is no plug-in, or if MPI does not
/// agree about this rank.
[[nodiscard]] std::unique_ptr<Engine> make_mpi_engine(int rank, int world_size);

}  // namespace lockstep
