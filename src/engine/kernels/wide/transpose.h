#pragma once
#include <array>

#include "engine/kernels/wide/lanes.h"

namespace lockstep::kernels::wide {

/// An 8×8 square, by swapping single values, then pairs, then halves.
template <typename Lanes>
[[gnu::always_inline]] inline void transpose_square(const float* from, Index stride, float* to,
                                                    Index row) {
  std::array<Lanes8, 8> a{};
  std::array<Lanes8, 8> b{};
  for (int i = 0; i < 8; ++i) a[i] = load<Lanes8>(from + i * stride);
  for (int i = 0; i < 8; i += 2) {
    b[i] = __builtin_shufflevector(a[i], a[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    b[i + 1] = __builtin_shufflevector(a[i], a[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
  for (int i = 0; i < 8; i += 2) {
    const int low = i / 4 * 4 + i % 4 / 2;
    a[i] = __builtin_shufflevector(b[low], b[low + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    a[i + 1] = __builtin_shufflevector(b[low], b[low + 2], 2, 3, 10, 11, 6, 7, 14, 15);
  }
  for (int i = 0; i < 4; ++i) {
    store(to + i * row, __builtin_shufflevector(a[i], a[i + 4], 0, 1, 2, 3, 8, 9, 10, 11));
    store(to + (i + 4) * row, __builtin_shufflevector(a[i], a[i + 4], 4, 5, 6, 7, 12, 13, 14, 15));
  }
}

template <typename Lanes>
void transpose(const float* from, Index stride, Index rows, Index columns,
               const Panels<float>& to) {
  const Index padded = (columns + kPanel - 1) / kPanel * kPanel;
  for (Index column = 0; column < padded; column += 8) {
    Index row = 0;
    for (; column + 8 <= columns && row + 8 <= rows; row += 8) {
      transpose_square<Lanes>(from + column * stride + row, stride, to.at(row, column), to.row);
    }
    for (; row < rows; ++row) {
      float* const place = to.at(row, column);
      for (Index i = 0; i < 8; ++i) {
        place[i] = column + i < columns ? from[(column + i) * stride + row] : 0;
      }
    }
  }
}

}  // namespace lockstep::kernels::wide
