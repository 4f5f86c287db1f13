#include "engine/kernels/product.h"
#include "engine/torch_compat/onednn.h"

namespace lockstep::kernels {

std::optional<std::int64_t> least_work_for_onednn() {
  if (!torch_compat::has_onednn_matmul()) return std::nullopt;
  return std::int64_t{1} << 20U;
}

at::Tensor onednn_product(const at::Tensor& left, const at::Tensor& right, const at::Tensor& bias) {
  at::Tensor result = torch_compat::onednn_matmul(left, right);
  return bias.defined() ? result.add_(bias) : result;
}

}  // namespace lockstep::kernels
