#pragma once
#include <array>

#include "engine/kernels/wide/lanes.h"

// Copies that put matrices in the orders that products read.
namespace lockstep::kernels::wide {

template <typename Lanes>
using Vectors = std::array<Lanes, kWidth<Lanes>>;

/// By swapping single values, then pairs, then halves.
template <typename Lanes>
  requires(kWidth<Lanes> == 8)
[[gnu::always_inline]] inline void turn(Vectors<Lanes>& a) {
  Vectors<Lanes> b{};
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
    b[i] = __builtin_shufflevector(a[i], a[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    b[i + 4] = __builtin_shufflevector(a[i], a[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
  }
  a = b;
}

/// By four perfect shuffles.
template <typename Lanes>
  requires(kWidth<Lanes> == 16)
[[gnu::always_inline]] inline void turn(Vectors<Lanes>& a) {
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
    Vectors<Lanes> b{};
#pragma GCC unroll 8
    for (Index i = 0; i < 8; ++i) {
      b[2 * i] = __builtin_shufflevector(a[i], a[i + 8], 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21,
                                         6, 22, 7, 23);
      b[2 * i + 1] = __builtin_shufflevector(a[i], a[i + 8], 8, 24, 9, 25, 10, 26, 11, 27, 12, 28,
                                             13, 29, 14, 30, 15, 31);
    }
    a = b;
  }
}

/// Part of `runs.count` vectors becomes part of `runs.length` vectors.
template <typename Lanes, typename Part>
[[gnu::always_inline]] inline void transpose_square(const float* from, Runs runs, const Part& read,
                                                    float* to, Index row, const Part& written) {
  Vectors<Lanes> square{};
#pragma GCC unroll 16
  for (int i = 0; i < kWidth<Lanes>; ++i) {
    if (i < runs.count) square[i] = read.load(from + i * runs.stride);
  }
  turn<Lanes>(square);
#pragma GCC unroll 16
  for (int i = 0; i < kWidth<Lanes>; ++i) {
    if (i < runs.length) written.store(to + i * row, square[i]);
  }
}

/// Goes through squares of side kPanel, along one strip after another.
struct Squares {
  Index length;  ///< Of a strip.
  Index strip = 0;
  Index along = 0;

  [[gnu::always_inline]] void advance() {
    along += kPanel;
    if (along < length) return;
    along = 0;
    strip += kPanel;
  }
};

/// The strips follow the rows of the side that is not in the cache, which is fetched some way
/// ahead: the processor does not follow sixteen short streams by itself.
template <typename Lanes, bool kIsInward>
void transpose(const float* from, Runs runs, const Panels<float>& to) {
  constexpr Index kSide = kWidth<Lanes>;
  constexpr int kSquaresAhead = 6;
  const Index columns = kIsInward ? in_whole_panels(runs.count) : runs.count;
  const Panels<float> out = to;
  const auto square = [&](Index row, Index column) __attribute__((always_inline)) {
    const float* const corner = from + column * runs.stride + row;
    const Runs rest{runs.count - column, runs.length - row, runs.stride};
    if (rest.count >= kSide && rest.length >= kSide) {
      transpose_square<Lanes>(corner, {kSide, kSide, runs.stride}, Whole<Lanes>(),
                              out.at(row, column), out.row, Whole<Lanes>());
    } else if (row < runs.length && column < columns) {
      transpose_square<Lanes>(corner, rest, First<Lanes>(rest.length), out.at(row, column), out.row,
                              First<Lanes>(columns - column));
    }
  };
  const float* const far = kIsInward ? from : out.data;
  const Index far_row = kIsInward ? runs.stride : out.row;
  const Index far_step = std::max(far_row, kPanel);
  const Index strips = kIsInward ? runs.count : runs.length;
  Squares now{kIsInward ? runs.length : runs.count};
  Squares later = now;
  for (int i = 0; i < kSquaresAhead; ++i) later.advance();
  for (; now.strip < strips; now.advance(), later.advance()) {
    const float* const ahead = far + later.strip * far_row + later.along;
    for (Index i = 0; i < kPanel * far_row; i += far_step) __builtin_prefetch(ahead + i, 0, 2);
#pragma GCC unroll 1
    for (Index i = 0; i < kPanel * kPanel / (kSide * kSide); ++i) {
      const Index strip = now.strip + i / 2 * kSide;
      const Index along = now.along + i % 2 * kSide;
      square(kIsInward ? along : strip, kIsInward ? strip : along);
    }
  }
}

template <typename Lanes>
void pack(const float* from, Offsets rows, Index columns, const Panels<float>& to) {
  constexpr Index kRowsAhead = 4;  // Rows are too short for the processor to see where they lead.
  const Panels<float> out = to;
  const Index count = std::ssize(rows);
  for (Index row = 0; row < count; ++row) {
    const float* const run = from + rows[row];
    const float* const later = from + rows[std::min(row + kRowsAhead, count - 1)];
    for (Index column = 0; column < columns; column += kPanel) {
      __builtin_prefetch(later + column);
      float* const place = out.at(row, column);
      for (Index i = 0; i < kPanel; i += kWidth<Lanes>) {
        const Index rest = columns - column - i;
        store(place + i, rest >= kWidth<Lanes> ? load<Lanes>(run + column + i)
                                               : First<Lanes>(rest).load(run + column + i));
      }
    }
  }
}

template <typename Lanes>
void pack_left(const float* from, Runs runs, float* to) {
  constexpr Index kRunsAtOnce = 8;  // As many streams as the processor follows well.
  for (Index first = 0; first < runs.count; first += kRunsAtOnce) {
    const Index end = std::min(first + kRunsAtOnce, runs.count);
    for (Index row = 0; row < runs.length; row += kBlockRows) {
      float* const block = to + row * runs.count;
      for (Index k = first; k < end; ++k) {
        const float* const values = from + k * runs.stride + row;
        if (row + kBlockRows <= runs.length) {
          std::memcpy(block + k * kBlockRows, values, kBlockRows * sizeof(float));
        } else {
          const First<Lanes> part(runs.length - row);
          part.store(block + k * kBlockRows, part.load(values));
        }
      }
    }
  }
}

}  // namespace lockstep::kernels::wide
