#pragma once
#include <memory>

#include "cluster/plan/gpus.h"
#include "engine/comm/engine.h"

/// All that needs CUDA's or NCCL's headers. A build without them gets no_cuda.cpp.
namespace lockstep {

/// Those that CUDA_VISIBLE_DEVICES leaves, in its order. Makes no context on any.
[[nodiscard]] VisibleGpus find_gpus();

/// Makes `index` the calling thread's GPU.
void use_gpu(int index);

/// Among all ranks, each of which has called use_gpu(index). Takes only that GPU's tensors.
[[nodiscard]] std::unique_ptr<Engine> make_nccl_engine(JobLink& link, int index);

}  // namespace lockstep
