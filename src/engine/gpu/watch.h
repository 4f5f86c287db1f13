#pragma once
#include <c10/core/Device.h>

#include <thread>

namespace lockstep {

class Group;
class JobLink;

/// A host that waits for its GPU looks the same whether a kernel hangs or NCCL waits for another
/// rank. While this rank makes no progress, a thread finds out which, and tells the watchdog. It
/// also fails the job for errors that come to light only when a GPU or NCCL is asked, and for those
/// that LibTorch throws while it frees a tensor, which would otherwise abort the process.
class GpuWatch {
 public:
  GpuWatch(Group& group, c10::Device device);
  GpuWatch(const GpuWatch&) = delete;
  GpuWatch& operator=(const GpuWatch&) = delete;
  ~GpuWatch();

 private:
  JobLink* outer_;  // A hook may run a job of its own.
  std::jthread thread_;
};

}  // namespace lockstep
