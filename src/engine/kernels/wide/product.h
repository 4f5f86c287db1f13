#pragma once
#include <algorithm>
#include <array>

#include "engine/kernels/wide/lanes.h"

namespace lockstep::kernels::wide {

// A block's sums fill three quarters of the registers. Its part of the right matrix stays in the
// first cache while it meets kRowsATurn rows.
inline constexpr int kBlockRows = 6;
template <typename Lanes>
inline constexpr int kBlockVectors = kWidth<Lanes> == kPanel ? 4 : 2;
inline constexpr Index kRowsATurn = 96;
inline constexpr Index kTermsATurn = 192;

struct Block {
  Index row, end_row;
  Index column;
  Index term, end_term;
  Panels<const float> addend;
};

template <typename Lanes, int kRows, int kVectors>
[[gnu::always_inline]] inline void multiply_block(const Product& product, const Block& block) {
  const auto next = [](const auto& matrix) {
    return kWidth<Lanes> == kPanel ? matrix.panel : kWidth<Lanes>;
  };
  std::array<const float*, kRows> left{};
  for (int r = 0; r < kRows; ++r) left[r] = product.left + product.rows[block.row + r];
  const float* right = product.right.at(block.term, block.column);
  std::array<std::array<Lanes, kVectors>, kRows> sums{};
  for (Index k = block.term; k < block.end_term; ++k, right += product.right.row) {
    const Index offset = product.terms[k];
    std::array<Lanes, kVectors> values{};
    for (int v = 0; v < kVectors; ++v) values[v] = load<Lanes>(right + v * next(product.right));
    for (int r = 0; r < kRows; ++r) {
      for (int v = 0; v < kVectors; ++v) sums[r][v] += left[r][offset] * values[v];
    }
  }
  const Panels<const float> addend = block.addend;
  const Panels<float> out = product.out;
  const float* const from = addend.data != nullptr ? addend.at(block.row, block.column) : nullptr;
  float* const to = out.at(block.row, block.column);
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      if (from != nullptr) sums[r][v] += load<Lanes>(from + r * addend.row + v * next(addend));
      store(to + r * out.row + v * next(out), sums[r][v]);
    }
  }
}

template <typename Lanes, int kRows, int kVectors>
void multiply_rows(const Product& product, Block block) {
  for (; block.row + kRows <= block.end_row; block.row += kRows) {
    multiply_block<Lanes, kRows, kVectors>(product, block);
  }
  if constexpr (kRows > 1) {
    if (block.row < block.end_row) multiply_rows<Lanes, kRows - 1, kVectors>(product, block);
  }
}

template <typename Lanes, int kVectors>
void multiply_columns(const Product& product, Block block) {
  constexpr Index kColumns = kVectors * kWidth<Lanes>;
  for (; block.column + kColumns <= product.columns; block.column += kColumns) {
    multiply_rows<Lanes, kBlockRows, kVectors>(product, block);
  }
  if constexpr (kColumns > kPanel) multiply_columns<Lanes, kVectors / 2>(product, block);
}

template <typename Lanes>
void multiply(const Product& product) {
  const auto rows = static_cast<Index>(product.rows.size());
  const auto terms = static_cast<Index>(product.terms.size());
  for (Index row = 0; row < rows; row += kRowsATurn) {
    for (Index term = 0; term < terms; term += kTermsATurn) {
      multiply_columns<Lanes, kBlockVectors<Lanes>>(
          product, {.row = row,
                    .end_row = std::min(row + kRowsATurn, rows),
                    .column = 0,
                    .term = term,
                    .end_term = std::min(term + kTermsATurn, terms),
                    .addend = term == 0 ? product.addend : product.out.read_only()});
    }
  }
}

}  // namespace lockstep::kernels::wide
