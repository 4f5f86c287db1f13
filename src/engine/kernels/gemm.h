#pragma once
#include <c10/core/CPUAllocator.h>

#include <vector>

#include "engine/kernels/wide/loops.h"

/// float32 matrix products on one thread, and what they are made of. All need `wide_loops()`.
namespace lockstep::kernels {

using wide::Index;

/// Those for the vectors that LibTorch uses, which ATEN_CPU_CAPABILITY can narrow. Null without
/// AVX2.
[[nodiscard]] const wide::Loops* wide_loops();

/// Aligned, and not initialised.
class Scratch {
 public:
  explicit Scratch(Index floats)
      : memory_(c10::GetCPUAllocator()->allocate(floats * sizeof(float))) {}
  [[nodiscard]] float* data() const { return static_cast<float*>(memory_.get()); }

 private:
  c10::DataPtr memory_;
};

/// 0, `step`, 2 * `step` and so on.
[[nodiscard]] std::vector<Index> evenly(Index count, Index step);

/// Room for the right matrix of a product.
class PackedMatrix {
 public:
  PackedMatrix(Index rows, Index columns)
      : panel_((rows | 1) *
               wide::kPanel),  // Odd, or all panels would meet in one set of the cache.
        memory_(panel_ * wide::in_whole_panels(columns) / wide::kPanel) {}
  [[nodiscard]] wide::Panels<float> panels() const {
    return {memory_.data(), wide::kPanel, panel_};
  }

 private:
  Index panel_;
  Scratch memory_;
};

/// One of its strides is 1.
struct Matrix {
  const float* data;
  Index rows, columns;
  Index row, column;

  [[nodiscard]] Matrix part(Index top, Index height, Index left, Index width) const {
    return {data + top * row + left * column, height, width, row, column};
  }
};

/// out = left × right, plus `bias` in each row unless that is null. No side may be 0. An element's
/// rounding depends on its row of `left` and its column of `right` alone.
void gemm(const Matrix& left, const Matrix& right, const float* bias, float* out, Index out_row);

}  // namespace lockstep::kernels
