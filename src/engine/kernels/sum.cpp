// The sum of a matrix's rows, which is the gradient of every linear layer's bias.
#include <ATen/core/Tensor.h>
#include <ATen/ops/sum_cpu_dispatch.h>
#include <torch/library.h>

#include "engine/kernels/gemm.h"
#include "engine/kernels/operators.h"

namespace lockstep::kernels {
namespace {

// Rows are added in groups, and then the groups. More rows would need LibTorch's deeper cascade.
constexpr Index kRowsAGroup = 32;
constexpr Index kMostSummedRows = 4096;

at::Tensor sum_rows(const at::Tensor& input, at::OptionalIntArrayRef dimensions, bool keeps,
                    std::optional<at::ScalarType> type) {
  if (input.dim() != 2 || !dimensions || *dimensions != at::IntArrayRef{0} || type ||
      !is_floats(input) || !input.is_contiguous() || input.size(0) > kMostSummedRows ||
      input.size(1) < wide::kPanel / 2) {
    return at::cpu::sum(input, dimensions, keeps, type);
  }
  const Index rows = input.size(0);
  const Index columns = input.size(1);
  at::Tensor result = keeps ? empty_floats({1, columns}) : empty_floats({columns});
  auto* const sums = result.data_ptr<float>();
  std::fill_n(sums, columns, 0.0F);
  const Index panels = wide::in_whole_panels(columns) / wide::kPanel;
  for_each_share(input.numel() < kFewValues ? 1 : panels, [&](const Share& share) {
    const Index first = share.begin * wide::kPanel;
    const Index end = input.numel() < kFewValues ? columns : share.end * wide::kPanel;
    for (Index row = 0; row < rows; row += kRowsAGroup) {
      wide_loops()->add_runs(
          input.const_data_ptr<float>() + row * columns + first,
          {std::min(kRowsAGroup, rows - row), std::min(end, columns) - first, columns},
          sums + first);
    }
  });
  return result;
}

}  // namespace

void add_sum(torch::Library& cpu) { cpu.impl("sum.dim_IntList", TORCH_FN(sum_rows)); }

}  // namespace lockstep::kernels
