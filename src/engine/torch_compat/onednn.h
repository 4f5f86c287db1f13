#pragma once
#include <ATen/core/Tensor.h>

namespace lockstep::torch_compat {

/// Whether this LibTorch exports its own call of oneDNN's matrix product, and will run it here.
[[nodiscard]] bool has_onednn_matmul();
/// Requires has_onednn_matmul().
[[nodiscard]] at::Tensor onednn_matmul(const at::Tensor& left, const at::Tensor& right);

}  // namespace lockstep::torch_compat
