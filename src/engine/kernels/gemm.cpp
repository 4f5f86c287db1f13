#include "engine/kernels/gemm.h"

#include <ATen/Version.h>

#include <algorithm>

namespace lockstep::kernels {
namespace {

// A block of the right matrix stays in the second cache while all rows of the left pass by.
constexpr Index kTermsABlock = 256;
constexpr Index kColumnsABlock = 384;
constexpr Index kPackedRows = 1536;
constexpr Index kColumnsToPackLeft = 192;  // With fewer, packing it costs more than it saves.

/// One thread's, kept so that a small product allocates nothing.
struct Workspace {
  PackedMatrix right{kTermsABlock, kColumnsABlock};
  Scratch left{kPackedRows * kTermsABlock};
  std::vector<Index> rows, terms, right_rows;
};

void count_in_steps(std::vector<Index>& offsets, Index count, Index step) {
  offsets.resize(count);
  for (Index i = 0; i < count; ++i) offsets[i] = i * step;
}

/// Sets the offsets of `rows` and `terms`, and returns where they count from.
const float* prepare_left(const Matrix& left, bool packs, Workspace& room) {
  count_in_steps(room.rows, left.rows, left.row);
  count_in_steps(room.terms, left.columns, packs ? wide::kBlockRows : left.column);
  if (!packs) return left.data;
  wide_loops()->pack_left(left.data, {left.columns, left.rows, left.column}, room.left.data());
  for (Index& row : room.rows) row += (row - row % wide::kBlockRows) * (left.columns - 1);
  return room.left.data();
}

wide::Panels<const float> prepare_right(const Matrix& right, Workspace& room) {
  const wide::Panels<float> packed{room.right.panels().data, wide::kPanel,
                                   (right.rows | 1) * wide::kPanel};
  if (right.column == 1) {
    count_in_steps(room.right_rows, right.rows, right.row);
    wide_loops()->pack(right.data, room.right_rows, right.columns, packed);
  } else {
    wide_loops()->transpose_in(right.data, {right.columns, right.rows, right.column}, packed);
  }
  return packed.read_only();
}

/// The size of the fewest equal blocks, in whole `unit`s.
Index block_size(Index size, Index most, Index unit) {
  const Index blocks = (size + most - 1) / most;
  return ((size + blocks - 1) / blocks + unit - 1) / unit * unit;
}

}  // namespace

void gemm(const Matrix& left, const Matrix& right, const float* bias, float* out, Index out_row) {
  thread_local Workspace room;
  const bool packs_left = left.column != 1 && right.columns >= kColumnsToPackLeft;
  const Index rows = packs_left ? block_size(left.rows, kPackedRows, wide::kBlockRows) : left.rows;
  const Index terms = block_size(left.columns, kTermsABlock, wide::kPanel);
  const Index columns = block_size(right.columns, kColumnsABlock, 4 * wide::kPanel);
  for (Index row = 0; row < left.rows; row += rows) {
    const Index height = std::min(rows, left.rows - row);
    for (Index term = 0; term < left.columns; term += terms) {
      const Index depth = std::min(terms, left.columns - term);
      const float* const block =
          prepare_left(left.part(row, height, term, depth), packs_left, room);
      for (Index column = 0; column < right.columns; column += columns) {
        const Index width = std::min(columns, right.columns - column);
        wide_loops()->multiply(
            {.left = block,
             .rows = room.rows,
             .terms = room.terms,
             .right = prepare_right(right.part(term, depth, column, width), room),
             .columns = width,
             .out = {out + row * out_row + column, out_row},
             .adds = term > 0,
             .bias = bias != nullptr ? bias + column : nullptr});
      }
    }
  }
}

const wide::Loops* wide_loops() {
#ifdef __x86_64__
  static const std::string kVectors = at::get_cpu_capability();
  static const wide::Loops* const kLoops = kVectors == "AVX512" ? &wide::kAvx512
                                           : kVectors == "AVX2" ? &wide::kAvx2
                                                                : nullptr;
  return kLoops;
#else
  return nullptr;
#endif
}

std::vector<Index> evenly(Index count, Index step) {
  std::vector<Index> offsets;
  count_in_steps(offsets, count, step);
  return offsets;
}

}  // namespace lockstep::kernels
