#pragma once
#include <array>
#include <cstdint>
#include <span>

/// float32 loops that are written in vectors, and compiled for AVX2 and for AVX-512. Both add in
/// the same order, and so give the same bits. Each call does one thread's part.
namespace lockstep::kernels::wide {

using Index = std::int64_t;

/// Numbers of columns and of channels are multiples of this.
inline constexpr Index kPanel = 16;

/// A matrix in panels of kPanel columns. With the default `panel`, it is simply stored by rows.
template <typename Float>
struct Panels {
  Float* data = nullptr;
  Index row = 0;
  Index panel = kPanel;

  [[gnu::always_inline, nodiscard]] Float* at(Index row_number, Index column) const {
    return data + row_number * row + column / kPanel * panel + column % kPanel;
  }
  [[gnu::always_inline, nodiscard]] Panels<const float> read_only() const {
    return {data, row, panel};
  }
};

/// out = left × right + addend. The left matrix has element (i, k) at `rows[i] + terms[k]`, so it
/// may be transposed, in panels, or the windows of an image.
struct Product {
  const float* left;
  std::span<const Index> rows;
  std::span<const Index> terms;
  Panels<const float> right;
  Index columns;
  Panels<float> out;
  Panels<const float> addend{};  ///< None, `out` itself, or one row with a `row` of 0.
};

/// One row in each of the 16 matrices that Winograd's F(2×2, 3×3) multiplies.
struct Planes {
  float* data;
  Index plane;
  Index panel;
};

/// The first channel of each pixel in a square of side 2, 3 or 4, row by row.
template <typename Float>
using Square = std::array<Float*, 16>;

using Spread = void (*)(const Square<const float>& from, Index channels, const Planes& to);
/// Each pixel gets its value plus `addend`, or plus what it held if that is null.
using Gather = void (*)(const Planes& from, Index channels, const float* addend,
                        const Square<float>& to);

struct Loops {
  void (*multiply)(const Product& product);
  /// Copies `columns` runs of `rows` values, which begin `stride` apart, into the columns of `to`.
  /// Fills the last panel with zeros.
  void (*transpose)(const float* from, Index stride, Index rows, Index columns,
                    const Panels<float>& to);
  Spread spread_input;   ///< 4×4
  Spread spread_weight;  ///< 3×3
  Gather gather_output;  ///< 2×2
  // The adjoints of those three.
  Gather gather_input_gradient;
  Gather gather_weight_gradient;
  Spread spread_output_gradient;
};

extern const Loops kAvx2;
extern const Loops kAvx512;

/// The widest that this processor can run; null if neither.
[[nodiscard]] inline const Loops* loops() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return &kAvx512;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return &kAvx2;
#endif
  return nullptr;
}

}  // namespace lockstep::kernels::wide
