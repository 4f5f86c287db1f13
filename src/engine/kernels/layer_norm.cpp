// Layer norm, a row at a time while it is in the first cache.
#include <ATen/core/Tensor.h>
#include <ATen/ops/native_layer_norm_backward_cpu_dispatch.h>
#include <ATen/ops/native_layer_norm_cpu_dispatch.h>
#include <torch/library.h>

#include <cmath>

#include "engine/kernels/gemm.h"
#include "engine/kernels/operators.h"

namespace lockstep::kernels {
namespace {

bool suits_layer_norm(const at::Tensor& input, at::IntArrayRef shape, const Maybe& weight,
                      const Maybe& bias) {
  return is_floats(input) && input.is_contiguous() && input.dim() > 0 && shape.size() == 1 &&
         shape[0] == input.size(-1) && is_given(weight) && is_row(*weight, shape[0]) &&
         is_given(bias) && is_row(*bias, shape[0]);
}

Triple layer_norm_forward(const at::Tensor& input, at::IntArrayRef shape, const Maybe& weight,
                          const Maybe& bias, double eps) {
  if (!suits_layer_norm(input, shape, weight, bias)) {
    return at::cpu::native_layer_norm(input, shape, weight, bias, eps);
  }
  const Index length = shape[0];
  at::DimVector by_row(input.sizes());
  by_row.back() = 1;
  Triple result{empty_floats(input.sizes()), empty_floats(by_row), empty_floats(by_row)};
  auto* const out = std::get<0>(result).data_ptr<float>();
  auto* const means = std::get<1>(result).data_ptr<float>();
  auto* const inverses = std::get<2>(result).data_ptr<float>();
  const auto* const x = input.const_data_ptr<float>();
  const auto* const gain = weight->const_data_ptr<float>();
  const auto* const shift = bias->const_data_ptr<float>();
  const wide::Loops& loops = *wide_loops();
  for_each_run(input.numel() / length, length, [&](const Share& run) {
    // Several rows' moments come first, so that their long chains of arithmetic overlap.
    constexpr Index kRowsAtOnce = 8;
    for (Index first = run.begin; first < run.end; first += kRowsAtOnce) {
      const Index end = std::min(first + kRowsAtOnce, run.end);
      for (Index i = first; i < end; ++i) {
        const auto [mean, squares] = loops.moments(x + i * length, {1, length, 0});
        means[i] = static_cast<float>(mean);
        inverses[i] =
            static_cast<float>(1 / std::sqrt(squares / static_cast<double>(length) + eps));
      }
      for (Index i = first; i < end; ++i) {
        loops.normalize_row({x + i * length, gain, length, means[i], inverses[i]}, shift,
                            out + i * length);
      }
    }
  });
  return result;
}

Triple layer_norm_backward(const at::Tensor& gradient, const at::Tensor& input,
                           at::IntArrayRef shape, const at::Tensor& mean, const at::Tensor& inverse,
                           const Maybe& weight, const Maybe& bias, std::array<bool, 3> wanted) {
  const auto is_by_row = [&](const at::Tensor& one) {
    return is_floats(one) && one.is_contiguous() && one.numel() * shape[0] == input.numel();
  };
  if (!suits_layer_norm(input, shape, weight, bias) || !is_floats(gradient) ||
      gradient.sizes() != input.sizes() || !is_by_row(mean) || !is_by_row(inverse)) {
    return at::cpu::native_layer_norm_backward(gradient, input, shape, mean, inverse, weight, bias,
                                               wanted);
  }
  const Index length = shape[0];
  const Index runs = count_runs(mean.numel(), length);
  const at::Tensor dense = gradient.contiguous();
  const at::Tensor of_input = empty_floats(input.sizes());
  auto* const out = of_input.data_ptr<float>();
  const auto* const upstream = dense.const_data_ptr<float>();
  const auto* const x = input.const_data_ptr<float>();
  const auto* const gain = weight->const_data_ptr<float>();
  const auto* const means = mean.const_data_ptr<float>();
  const auto* const inverses = inverse.const_data_ptr<float>();
  const wide::Loops& loops = *wide_loops();
  const Index padded = wide::in_whole_panels(length);
  const Scratch sums(runs * 2 * padded);  // Each run's, for the weight and then the bias.
  for_each_run(mean.numel(), length, [&](const Share& run) {
    float* const own = sums.data() + run.number * 2 * padded;
    std::fill_n(own, 2 * padded, 0.0F);
    for (Index i = run.begin; i < run.end; ++i) {
      loops.normalize_row_backward({x + i * length, gain, length, means[i], inverses[i]},
                                   upstream + i * length, out + i * length, own, own + padded);
    }
  });
  const auto sum_of = [&](Index which) {
    at::Tensor sum = empty_floats({length});
    std::fill_n(sum.data_ptr<float>(), length, 0.0F);
    loops.add_runs(sums.data() + which * padded, {runs, length, 2 * padded}, sum.data_ptr<float>());
    return sum;
  };
  return {wanted[0] ? of_input : at::Tensor(), wanted[1] ? sum_of(0) : at::Tensor(),
          wanted[2] ? sum_of(1) : at::Tensor()};
}

}  // namespace

void add_layer_norm(torch::Library& cpu) {
  cpu.impl("native_layer_norm", TORCH_FN(layer_norm_forward));
  cpu.impl("native_layer_norm_backward", TORCH_FN(layer_norm_backward));
}

}  // namespace lockstep::kernels
