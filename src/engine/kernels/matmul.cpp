// Matrix products: float32 through oneDNN where MKL is not tuned for the processor, and 16-bit
// types through float32 where the processor lacks them.
#include <ATen/Context.h>
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/bmm_cpu_dispatch.h>
#include <ATen/ops/mm_cpu_dispatch.h>
#include <torch/library.h>

#include "engine/kernels/operators.h"
#include "engine/kernels/product.h"

namespace lockstep::kernels {
namespace {

constexpr std::int64_t kLeastMatrixSide = 8;

// With AVX2 alone, neither oneDNN nor a kernel of our own beats MKL.
bool onednn_is_faster() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512f") && least_work_for_onednn();
#else
  return false;
#endif
}

bool suits_onednn(const at::Tensor& left, const at::Tensor& right) {
  const auto is_plain = [](const at::Tensor& matrix) {
    return matrix.dim() == 2 && matrix.scalar_type() == at::kFloat && matrix.is_cpu() &&
           matrix.is_non_overlapping_and_dense() &&
           std::min(matrix.size(0), matrix.size(1)) >= kLeastMatrixSide;
  };
  static const bool kIsFaster = onednn_is_faster();
  return kIsFaster && is_plain(left) && is_plain(right) && left.size(1) == right.size(0) &&
         left.numel() * right.size(1) >= least_work_for_onednn() &&
         at::globalContext().userEnabledMkldnn();
}

at::Tensor plain_mm(const at::Tensor& left, const at::Tensor& right) {
  return suits_onednn(left, right) ? onednn_product(left, right, {}) : at::cpu::mm(left, right);
}

at::Tensor plain_addmm(const at::Tensor& bias, const at::Tensor& left, const at::Tensor& right,
                       const at::Scalar& beta, const at::Scalar& alpha) {
  const bool is_linear_layer = suits_onednn(left, right) && bias.dim() == 1 && bias.is_cpu() &&
                               bias.size(0) == right.size(1) && bias.scalar_type() == at::kFloat &&
                               beta.equal(1) && alpha.equal(1);
  return is_linear_layer ? onednn_product(left, right, bias.contiguous())
                         : at::cpu::addmm(bias, left, right, beta, alpha);
}

bool needs_widening(const at::Tensor& left, const at::Tensor& right) {
  return is_emulated(left.scalar_type()) && right.dtype() == left.dtype();
}

at::Tensor mm(const at::Tensor& left, const at::Tensor& right) {
  if (!needs_widening(left, right)) return plain_mm(left, right);
  return plain_mm(left.to(at::kFloat), right.to(at::kFloat)).to(left.dtype());
}

at::Tensor addmm(const at::Tensor& bias, const at::Tensor& left, const at::Tensor& right,
                 const at::Scalar& beta, const at::Scalar& alpha) {
  if (!needs_widening(left, right) || bias.dtype() != left.dtype()) {
    return plain_addmm(bias, left, right, beta, alpha);
  }
  return plain_addmm(bias.to(at::kFloat), left.to(at::kFloat), right.to(at::kFloat), beta, alpha)
      .to(left.dtype());
}

at::Tensor bmm(const at::Tensor& left, const at::Tensor& right) {
  if (!needs_widening(left, right)) return at::cpu::bmm(left, right);
  return at::cpu::bmm(left.to(at::kFloat), right.to(at::kFloat)).to(left.dtype());
}

}  // namespace

void add_matmul(torch::Library& cpu) {
  cpu.impl("mm", TORCH_FN(mm));
  cpu.impl("addmm", TORCH_FN(addmm));
  cpu.impl("bmm", TORCH_FN(bmm));
}

}  // namespace lockstep::kernels
