#pragma once
#include <ATen/core/Tensor.h>

/// A float32 matrix product by oneDNN: the library itself where the build found it, else LibTorch's
/// copy, which takes longer to call.
namespace lockstep::kernels {

/// The fewest multiplications that pay for a call; nothing if there is no oneDNN.
[[nodiscard]] std::optional<std::int64_t> least_work_for_onednn();

/// The matrices are dense, in either order. `bias`, if defined, is one contiguous row.
[[nodiscard]] at::Tensor onednn_product(const at::Tensor& left, const at::Tensor& right,
                                        const at::Tensor& bias);

}  // namespace lockstep::kernels
