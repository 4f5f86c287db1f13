// Matrix products: float32 by our own kernel where MKL is not tuned for the processor, and 16-bit
// types through float32 where the processor lacks them.
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/bmm_cpu_dispatch.h>
#include <ATen/ops/mm_cpu_dispatch.h>
#include <torch/library.h>

#include "engine/kernels/gemm.h"
#include "engine/kernels/operators.h"

namespace lockstep::kernels {
namespace {

constexpr Index kLeastMatrixSide = 4;
constexpr Index kLeastWorkAThread = Index{1} << 21U;  // Multiplications.

// MKL uses no AVX-512 on AMD's processors. Elsewhere it is as fast as a kernel of our own.
bool beats_mkl() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") && wide_loops() == &wide::kAvx512;
#else
  return false;
#endif
}

/// Whether these are two matrices, or two batches of them, that `gemm` should multiply.
bool suits_gemm(const at::Tensor& left, const at::Tensor& right, Index dimensions) {
  const auto is_plain = [&](const at::Tensor& matrix) {
    return matrix.dim() == dimensions && is_floats(matrix) &&
           std::min(matrix.size(-2), matrix.size(-1)) >= kLeastMatrixSide &&
           (matrix.stride(-2) == 1 || matrix.stride(-1) == 1);
  };
  static const bool kBeatsMkl = beats_mkl();
  return kBeatsMkl && is_plain(left) && is_plain(right) && left.size(-1) == right.size(-2) &&
         (dimensions == 2 || left.size(0) == right.size(0));
}

Matrix matrix_of(const at::Tensor& tensor, Index in_batch = 0) {
  return {tensor.const_data_ptr<float>() + in_batch * tensor.stride(0), tensor.size(-2),
          tensor.size(-1), tensor.stride(-2), tensor.stride(-1)};
}

/// Threads take a block of the result each, as nearly square as their number allows.
at::Tensor product(const Matrix& left, const Matrix& right, const float* bias) {
  at::Tensor result = empty_floats({left.rows, right.columns});
  auto* const out = result.data_ptr<float>();
  const Index threads = count_shares(1 + result.numel() * left.columns / kLeastWorkAThread);
  const Index panels = wide::in_whole_panels(right.columns) / wide::kPanel;
  Index across = 1;
  for (Index parts = 2; parts <= std::min(threads, panels); ++parts) {
    const auto outline = [&](Index n) { return left.rows * n / threads + right.columns / n; };
    if (threads % parts == 0 && outline(parts) <= outline(across)) across = parts;
  }
  const Index down = std::min(threads / across, left.rows);
  for_each_index(across * down, [&](Index block) {
    const auto row = [&](Index i) { return left.rows * (block / across + i) / down; };
    const auto column = [&](Index i) {
      return std::min(panels * (block % across + i) / across * wide::kPanel, right.columns);
    };
    gemm(left.part(row(0), row(1) - row(0), 0, left.columns),
         right.part(0, right.rows, column(0), column(1) - column(0)),
         bias != nullptr ? bias + column(0) : nullptr, out + row(0) * right.columns + column(0),
         right.columns);
  });
  return result;
}

at::Tensor plain_mm(const at::Tensor& left, const at::Tensor& right) {
  return suits_gemm(left, right, 2) ? product(matrix_of(left), matrix_of(right), nullptr)
                                    : at::cpu::mm(left, right);
}

at::Tensor plain_addmm(const at::Tensor& bias, const at::Tensor& left, const at::Tensor& right,
                       const at::Scalar& beta, const at::Scalar& alpha) {
  const bool is_linear_layer =
      suits_gemm(left, right, 2) && is_row(bias, right.size(1)) && beta.equal(1) && alpha.equal(1);
  return is_linear_layer ? product(matrix_of(left), matrix_of(right), bias.const_data_ptr<float>())
                         : at::cpu::addmm(bias, left, right, beta, alpha);
}

at::Tensor plain_bmm(const at::Tensor& left, const at::Tensor& right) {
  if (!suits_gemm(left, right, 3) || !shares_evenly(left.size(0))) return at::cpu::bmm(left, right);
  at::Tensor result = empty_floats({left.size(0), left.size(1), right.size(2)});
  auto* const out = result.data_ptr<float>();
  for_each_index(left.size(0), [&](Index i) {
    gemm(matrix_of(left, i), matrix_of(right, i), nullptr, out + i * result.stride(0),
         right.size(2));
  });
  return result;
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
  if (!needs_widening(left, right)) return plain_bmm(left, right);
  return plain_bmm(left.to(at::kFloat), right.to(at::kFloat)).to(left.dtype());
}

}  // namespace

void add_matmul(torch::Library& cpu) {
  cpu.impl("mm", TORCH_FN(mm));
  cpu.impl("addmm", TORCH_FN(addmm));
  cpu.impl("bmm", TORCH_FN(bmm));
}

}  // namespace lockstep::kernels
