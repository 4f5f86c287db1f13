// GELU. LibTorch's goes through oneDNN, which takes long to call and is slow on AMD's processors.
#include <ATen/core/Tensor.h>
#include <ATen/ops/gelu_backward_cpu_dispatch.h>
#include <ATen/ops/gelu_cpu_dispatch.h>
#include <torch/library.h>

#include "engine/kernels/gemm.h"
#include "engine/kernels/operators.h"

namespace lockstep::kernels {
namespace {

bool suits_gelu(const at::Tensor& values, std::string_view approximate) {
  return approximate == "none" && is_floats(values) && values.is_contiguous();
}

at::Tensor gelu_of(const at::Tensor& input, const float* gradient) {
  at::Tensor result = empty_floats(input.sizes());
  auto* const out = result.data_ptr<float>();
  for_each_run(input.numel(), 1, [&](const Share& run) {
    wide_loops()->gelu(input.const_data_ptr<float>() + run.begin,
                       gradient != nullptr ? gradient + run.begin : nullptr, run.end - run.begin,
                       out + run.begin);
  });
  return result;
}

at::Tensor gelu_forward(const at::Tensor& input, std::string_view approximate) {
  return suits_gelu(input, approximate) ? gelu_of(input, nullptr)
                                        : at::cpu::gelu(input, approximate);
}

at::Tensor gelu_gradient(const at::Tensor& gradient, const at::Tensor& input,
                         std::string_view approximate) {
  const bool suits = suits_gelu(input, approximate) && suits_gelu(gradient, approximate) &&
                     gradient.sizes() == input.sizes();
  return suits ? gelu_of(input, gradient.const_data_ptr<float>())
               : at::cpu::gelu_backward(gradient, input, approximate);
}

}  // namespace

void add_gelu(torch::Library& cpu) {
  cpu.impl("gelu", TORCH_FN(gelu_forward));
  cpu.impl("gelu_backward", TORCH_FN(gelu_gradient));
}

}  // namespace lockstep::kernels
