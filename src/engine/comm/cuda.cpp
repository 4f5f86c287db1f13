#include "engine/comm/cuda.h"

#include <ATen/Context.h>
#include <ATen/ops/zeros.h>
#include <c10/cuda/CUDAFunctions.h>
#include <cuda_runtime_api.h>

#include <cstdlib>
#include <deque>

#include "engine/comm/transports/c10d_glue.h"

#if __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
using NcclGroup = c10d::ProcessGroupNCCL;
#else  // LibTorch 2.16 has only its successor.
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
using NcclGroup = c10d::nccl2::ProcessGroupNCCL;
#endif

namespace lockstep {
namespace {

using Work = c10::intrusive_ptr<c10d::Work>;

/// Each collective runs on c10d's own stream, behind what the caller's stream holds. `wait` makes
/// the caller's stream wait for it in turn, and never the host.
class NcclEngine final : public NetworkEngine {
 public:
  explicit NcclEngine(c10::intrusive_ptr<NcclGroup> nccl) : nccl_(std::move(nccl)) {}
  NcclEngine(const NcclEngine&) = delete;
  NcclEngine& operator=(const NcclEngine&) = delete;
  ~NcclEngine() override { nccl_->shutdown(); }

  void start_all_reduce(const at::Tensor& values) override {
    std::vector<at::Tensor> tensors{values};
    started_.push_back(nccl_->allreduce(tensors));
  }

  void broadcast(const at::Tensor& values, int root) override {
    if (values.numel() == 0) return;
    auto bytes = as_bytes(values);
    c10d::BroadcastOptions options;
    options.rootRank = root;
    follow(nccl_->broadcast(bytes, options));
  }

  void all_to_all(const std::vector<at::Tensor>& sends,
                  const std::vector<at::Tensor>& receives) override {
    std::vector<at::Tensor> inputs = sends;
    std::vector<at::Tensor> outputs = receives;
    const int rank = nccl_->getRank();
    inputs[rank] = outputs[rank] = sends[rank].view(-1).narrow(0, 0, 0);
    follow(nccl_->alltoall(outputs, inputs));
  }

  bool reduce_scatter(const at::Tensor& whole, const at::Tensor& part) override {
    at::Tensor input = whole;
    at::Tensor output = part;
    follow(nccl_->_reduce_scatter_base(output, input));
    return true;
  }

  bool all_gather(const at::Tensor& whole, const at::Tensor& part) override {
    at::Tensor input = part;
    at::Tensor output = whole;
    follow(nccl_->_allgather_base(output, input));
    return true;
  }

  void check_queued_work() override {
    // isCompleted asks the communicator for errors, and is true after one.
    for (; !queued_.empty() && queued_.front()->isCompleted(); queued_.pop_front()) {
      if (const auto error = queued_.front()->exception()) std::rethrow_exception(error);
    }
  }

 private:
  void wait_for_all_reduces() override {
    for (const Work& work : std::exchange(started_, {})) follow(work);
  }

  void follow(const Work& work) {
    work->wait();
    check_queued_work();
    queued_.push_back(work);
  }

  c10::intrusive_ptr<NcclGroup> nccl_;
  std::vector<Work> started_;
  std::deque<Work> queued_;
};

std::string name_of(int index) {
  cudaDeviceProp properties{};
  C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, index));
  std::string text = std::string(properties.name) + " GPU-";
  for (const char byte : properties.uuid.bytes) {
    for (const unsigned shift : {4U, 0U}) {
      text += "0123456789abcdef"[(static_cast<unsigned char>(byte) >> shift) & 15U];
    }
  }
  return text;
}

}  // namespace

VisibleGpus find_gpus() {
  ::setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", 0);  // As nvidia-smi and Slurm number them.
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess) {
    (void)cudaGetLastError();
    return {.obstacle = cudaGetErrorString(error)};
  }
  VisibleGpus visible;
  for (int index = 0; index < count; ++index) visible.names.push_back(name_of(index));
  return visible;
}

void use_gpu(int index) {
  c10::cuda::set_device(static_cast<c10::DeviceIndex>(index));
  at::globalContext().lazyInitDevice(at::kCUDA);
}

std::unique_ptr<Engine> make_nccl_engine(JobLink& link, int index) {
  // c10d would abort the process on an error or a silence. Errors go to our watchdog instead, which
  // knows whether another rank failed first.
  for (const char* name : {"TORCH_NCCL_ASYNC_ERROR_HANDLING", "TORCH_NCCL_ENABLE_MONITORING",
                           "TORCH_NCCL_DUMP_ON_TIMEOUT", "TORCH_NCCL_BLOCKING_WAIT",
                           "TORCH_NCCL_RETHROW_CUDA_ERRORS"}) {
    ::setenv(name, "0", 1);
  }
  const auto options = NcclGroup::Options::create(/*is_high_priority_stream=*/true);
  options->timeout = kNeverGiveUp;
  auto engine = std::make_unique<NcclEngine>(c10::make_intrusive<NcclGroup>(
      c10::make_intrusive<LinkStore>(link, "nccl/"), link.rank(), link.world_size(), options));

  // The first collective connects, so a bad network shows now and not in a backward pass.
  link.enter_collective("starting NCCL");
  engine->start_all_reduce(
      at::zeros({1}, at::Device(at::kCUDA, static_cast<c10::DeviceIndex>(index))));
  engine->finish_all_reduces();
  link.leave_collective();
  return engine;
}

}  // namespace lockstep
