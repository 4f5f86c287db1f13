#include <ATen/Context.h>
#include <ATen/ops/empty.h>

#include "engine/kernels/product.h"

namespace at::native {
// Exported, but in no installed header. Weak, for a LibTorch that lacks it.
[[gnu::weak]] void mkldnn_matmul(const Tensor& left, const Tensor& right, const Tensor& result,
                                 float beta, float alpha);
}  // namespace at::native

namespace lockstep::kernels {

std::optional<std::int64_t> least_work_for_onednn() {
  if (!at::hasMKLDNN() || &at::native::mkldnn_matmul == nullptr) return std::nullopt;
  return std::int64_t{1} << 20U;
}

at::Tensor onednn_product(const at::Tensor& left, const at::Tensor& right, const at::Tensor& bias) {
  at::Tensor result = at::empty({left.size(0), right.size(1)}, left.options());
  at::native::mkldnn_matmul(left, right, result, 0, 1);
  return bias.defined() ? result.add_(bias) : result;
}

}  // namespace lockstep::kernels
