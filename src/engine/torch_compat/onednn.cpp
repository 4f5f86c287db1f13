#include "engine/torch_compat/onednn.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

namespace at::native {
// Exported, but in no installed header. Weak, for a LibTorch that lacks it.
[[gnu::weak]] void mkldnn_matmul(const Tensor& left, const Tensor& right, const Tensor& result,
                                 float beta, float alpha);
}  // namespace at::native

namespace lockstep::torch_compat {

bool has_onednn_matmul() {
  static const bool works = [] {
    if (!at::hasMKLDNN() || &at::native::mkldnn_matmul == nullptr) return false;
    try {
      const at::Tensor matrix = at::zeros({2, 2}, at::kFloat);
      return onednn_matmul(matrix, matrix).defined();
    } catch (const c10::Error&) {
      return false;  // It demands AVX-512 even for float32, and ONEDNN_MAX_CPU_ISA can hide that.
    }
  }();
  return works;
}

at::Tensor onednn_matmul(const at::Tensor& left, const at::Tensor& right) {
  at::Tensor result = at::empty({left.size(0), right.size(1)}, left.options());
  at::native::mkldnn_matmul(left, right, result, 0, 1);
  return result;
}

}  // namespace lockstep::torch_compat
