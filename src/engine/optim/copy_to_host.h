#pragma once
#include <ATen/core/Tensor.h>

namespace lockstep {

/// Contiguous, and with memory of its own.
[[nodiscard]] inline at::Tensor copy_to_host(const at::Tensor& tensor) {
  return tensor.detach().to(at::TensorOptions(at::kCPU), /*non_blocking=*/false, /*copy=*/true,
                            at::MemoryFormat::Contiguous);
}

}  // namespace lockstep
