#pragma once
#include <c10/core/Device.h>

#include "cluster/plan/gpus.h"

/// What lockstep asks of NVIDIA's driver, which it finds at run time.
namespace lockstep {

/// Those that CUDA_VISIBLE_DEVICES leaves, in its order, if LibTorch can use them. This starts the
/// driver, but makes no context on any.
[[nodiscard]] VisibleGpus find_gpus();

/// The same, without starting the driver in this process, whose forks could then use no GPU.
[[nodiscard]] VisibleGpus find_gpus_before_fork();
[[nodiscard]] bool has_started_gpu_driver();

/// Makes it the calling thread's GPU.
void use_gpu(c10::Device device);

/// Lets this thread query streams and events while another one captures a CUDA graph.
void allow_queries_during_capture();

}  // namespace lockstep
