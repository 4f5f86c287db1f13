#pragma once
#include <ATen/core/Tensor.h>

namespace lockstep {

/// Contiguous, and with memory of its own.
[[nodiscard]] inline at::Tensor copy_to_host(const at::Tensor& tensor) {
  return tensor.detach().to(at::TensorOptions(at::kCPU), /*non_blocking=*/false, /*copy=*/true,
                            at::MemoryFormat::Contiguous);
}

// These free and restore a flat tensor's memory under all of its views, those that autograd has
// saved among them. Giving the tensor other memory would leave them holding the old.

[[nodiscard]] inline bool has_memory(const at::Tensor& flat) { return flat.storage().nbytes() > 0; }

inline void free_memory(const at::Tensor& flat) {
  flat.storage().set_data_ptr_noswap({nullptr, flat.device()});
  flat.storage().set_nbytes(std::size_t{0});
}

/// Returns whether it had none. New memory is not initialised.
inline bool ensure_memory(const at::Tensor& flat) {
  if (has_memory(flat)) return false;
  flat.storage().set_data_ptr_noswap(flat.storage().allocator()->allocate(flat.nbytes()));
  flat.storage().set_nbytes(flat.nbytes());
  return true;
}

}  // namespace lockstep
