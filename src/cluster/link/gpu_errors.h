#pragma once
#include <string>

namespace lockstep {

/// `cause`, with our remedy in place of PyTorch's advice if it is a known error of CUDA or NCCL.
[[nodiscard]] std::string explain_gpu_error(const std::string& cause);

}  // namespace lockstep
