#pragma once
#include <algorithm>
#include <array>

#include "engine/kernels/wide/lanes.h"

namespace lockstep::kernels::wide {

// A block's sums fill three quarters of the registers.
template <typename Lanes>
inline constexpr int kBlockVectors = kWidth<Lanes> == kPanel ? 4 : 2;
// A strip of the right matrix meets so many rows before the next one is fetched.
inline constexpr Index kRowsATurn = 96;
inline constexpr Index kTermsATurn = 256;

struct Block {
  Index row, end_row;
  Index column;
  Index term, end_term;
};

template <typename Lanes, int kRows, int kVectors, bool kIsWhole>
[[gnu::always_inline]] inline void multiply_block(const Product& product, const Block& block) {
  const auto next = [](const auto& matrix) {
    return kWidth<Lanes> == kPanel ? matrix.panel : kWidth<Lanes>;
  };
  const Panels<float> out = product.out;
  std::array<const float*, kRows> left{};
  std::array<float*, kRows> to{};
  for (int r = 0; r < kRows; ++r) {
    const Index row = block.row + r;
    left[r] = product.left + product.rows[row];
    to[r] = out.at(0, block.column) + (product.out_rows ? product.out_rows[row] : row * out.row);
    for (int v = 0; v < kVectors; ++v) __builtin_prefetch(to[r] + v * next(out), 1);
  }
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
  const bool adds = product.adds || block.term > 0;
  const float* const bias = product.bias;
  const auto finish = [&](int v, const auto& part) __attribute__((always_inline)) {
    const Lanes shift = bias ? part.load(bias + block.column + v * kWidth<Lanes>) : Lanes{};
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      float* const place = to[r] + v * next(out);
      part.store(place, sums[r][v] + (adds ? part.load(place) : shift));
    }
  };
#pragma GCC unroll 4
  for (int v = 0; v < kVectors - (kIsWhole ? 0 : 1); ++v) finish(v, Whole<Lanes>());
  if constexpr (!kIsWhole) {
    const Index done = block.column + (kVectors - 1) * kWidth<Lanes>;
    finish(kVectors - 1, First<Lanes>(product.columns - done));
  }
}

template <typename Lanes, int kRows, int kVectors, bool kIsWhole>
void multiply_rows(const Product& product, Block block) {
  // The last eight rows go as two fours, since fewer would leave the multipliers waiting.
  const auto fits = [&](Index rows) { return rows >= kRows && (kRows < 5 || rows != 8); };
  for (; fits(block.end_row - block.row); block.row += kRows) {
    multiply_block<Lanes, kRows, kVectors, kIsWhole>(product, block);
  }
  if constexpr (kRows > 1) {
    if (block.row < block.end_row)
      multiply_rows<Lanes, kRows - 1, kVectors, kIsWhole>(product, block);
  }
}

template <typename Lanes, int kVectors>
void multiply_last_columns(const Product& product, const Block& block) {
  if (product.columns - block.column > (kVectors - 1) * kWidth<Lanes>) {
    multiply_rows<Lanes, kBlockRows, kVectors, false>(product, block);
  } else if constexpr (kVectors > 1) {
    multiply_last_columns<Lanes, kVectors - 1>(product, block);
  }
}

template <typename Lanes>
void multiply(const Product& product) {
  constexpr int kVectors = kBlockVectors<Lanes>;
  constexpr Index kColumns = kVectors * kWidth<Lanes>;
  const Index rows = std::ssize(product.rows);
  const Index terms = std::ssize(product.terms);
  for (Index term = 0; term < terms; term += kTermsATurn) {
    for (Index row = 0; row < rows; row += kRowsATurn) {
      Block block{row, std::min(row + kRowsATurn, rows), 0, term,
                  std::min(term + kTermsATurn, terms)};
      for (; block.column + kColumns <= product.columns; block.column += kColumns) {
        multiply_rows<Lanes, kBlockRows, kVectors, true>(product, block);
      }
      multiply_last_columns<Lanes, kVectors>(product, block);
    }
  }
}

template <typename Lanes, int kVectors>
void multiply_channels_from(const ChannelProducts& products, Index channel) {
  constexpr Index kStep = kWidth<Lanes>;
  for (; channel + kVectors * kStep <= products.channels; channel += kVectors * kStep) {
    const float* const left = products.left + channel;
    const float* const right = products.right + channel;
    const float* const bias = products.bias ? products.bias + channel : nullptr;
    const ChannelProducts::Term* term = products.terms;
    float* out = products.out + channel;
    for (const std::int32_t end : products.ends) {
      std::array<Lanes, kVectors> sums{};
      for (; term < products.terms + end; ++term) {
        for (int v = 0; v < kVectors; ++v) {
          sums[v] += load<Lanes>(left + term->left + v * kStep) *
                     load<Lanes>(right + term->right + v * kStep);
        }
      }
      const float* const addend = products.adds ? out : bias;
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        store(out + v * kStep, addend ? sums[v] + load<Lanes>(addend + v * kStep) : sums[v]);
      }
      out += products.channels;
    }
  }
  if constexpr (kVectors > 1) multiply_channels_from<Lanes, kVectors - 1>(products, channel);
}

template <typename Lanes>
void multiply_channels(const ChannelProducts& products) {
  multiply_channels_from<Lanes, 4>(products, 0);
}

}  // namespace lockstep::kernels::wide
