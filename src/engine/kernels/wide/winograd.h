#pragma once
#include <array>

#include "engine/kernels/wide/lanes.h"

// The transforms of F(4×4, 3×3), after Lavin and Gray, "Fast Algorithms for Convolutional Neural
// Networks" (2015). Each is given along one axis, and is applied along both.
namespace lockstep::kernels::wide {

// The polynomials are evaluated at 0, ±kA, ±kB and infinity. These points round several times less
// than the usual ±1 and ±2.
inline constexpr float kA = 0.625F;
inline constexpr float kB = 1.5F;
inline constexpr float kAA = kA * kA;
inline constexpr float kBB = kB * kB;

template <typename Lanes>
using AtPoints = std::array<Lanes, kSpreadTile>;

template <typename Lanes>
struct InputRule {
  static constexpr int kSide = kSpreadTile;
  static AtPoints<Lanes> spread(const std::array<Lanes, kSide>& x) {
    const Lanes even_a = x[4] - kBB * x[2];
    const Lanes odd_a = x[3] - kBB * x[1];
    const Lanes even_b = x[4] - kAA * x[2];
    const Lanes odd_b = x[3] - kAA * x[1];
    return {even_a - kAA * (x[2] - kBB * x[0]),
            even_a + kA * odd_a,
            even_a - kA * odd_a,
            even_b + kB * odd_b,
            even_b - kB * odd_b,
            (x[5] - kBB * x[3]) - kAA * odd_a};
  }
};

template <typename Lanes>
struct WeightRule {
  static constexpr int kSide = 3;
  static constexpr float kAt0 = 1 / (kAA * kBB);
  static constexpr float kAtA = 1 / (2 * kAA * (kAA - kBB));
  static constexpr float kAtB = 1 / (2 * kBB * (kBB - kAA));

  static AtPoints<Lanes> spread(const std::array<Lanes, kSide>& w) {
    const Lanes even_a = kAtA * (w[0] + kAA * w[2]);
    const Lanes even_b = kAtB * (w[0] + kBB * w[2]);
    return {kAt0 * w[0],
            even_a + kAtA * kA * w[1],
            even_a - kAtA * kA * w[1],
            even_b + kAtB * kB * w[1],
            even_b - kAtB * kB * w[1],
            w[2]};
  }
  static std::array<Lanes, kSide> gather(const AtPoints<Lanes>& p) {
    const Lanes a = kAtA * (p[1] + p[2]);
    const Lanes b = kAtB * (p[3] + p[4]);
    return {kAt0 * p[0] + a + b, kAtA * kA * (p[1] - p[2]) + kAtB * kB * (p[3] - p[4]),
            p[5] + kAA * a + kBB * b};
  }
};

template <typename Lanes>
struct OutputRule {
  static constexpr int kSide = kTile;
  static AtPoints<Lanes> spread(const std::array<Lanes, kSide>& y) {
    const Lanes even_a = y[0] + kAA * y[2];
    const Lanes odd_a = y[1] + kAA * y[3];
    const Lanes even_b = y[0] + kBB * y[2];
    const Lanes odd_b = y[1] + kBB * y[3];
    return {
        y[0], even_a + kA * odd_a, even_a - kA * odd_a, even_b + kB * odd_b, even_b - kB * odd_b,
        y[3]};
  }
  static std::array<Lanes, kSide> gather(const AtPoints<Lanes>& p) {
    const Lanes even_a = p[1] + p[2];
    const Lanes odd_a = p[1] - p[2];
    const Lanes even_b = p[3] + p[4];
    const Lanes odd_b = p[3] - p[4];
    return {p[0] + even_a + even_b, kA * odd_a + kB * odd_b, kAA * even_a + kBB * even_b,
            p[5] + kAA * kA * odd_a + kBB * kB * odd_b};
  }
};

template <typename Lanes, typename Rule>
[[gnu::flatten]] void spread(const Square<const float>& from, Index channels, const Planes& to) {
  constexpr int kSide = Rule::kSide;
  const Panels<float> first{to.data, 0, to.panel};
  const Index plane = to.plane;
  for (Index c = 0; c < channels; c += kWidth<Lanes>) {
    std::array<std::array<Lanes, kSide>, kSpreadTile> columns;
#pragma GCC unroll 6
    for (int y = 0; y < kSide; ++y) {
      std::array<Lanes, kSide> row{};
      for (int x = 0; x < kSide; ++x) row[x] = load<Lanes>(from[y * kSide + x] + c);
      const auto wider = Rule::spread(row);
      for (int x = 0; x < kSpreadTile; ++x) columns[x][y] = wider[x];
    }
    float* place = first.at(0, c);
#pragma GCC unroll 6
    for (int x = 0; x < kSpreadTile; ++x) {
      const auto column = Rule::spread(columns[x]);
      for (int y = 0; y < kSpreadTile; ++y, place += plane) store(place, column[y]);
    }
  }
}

template <typename Lanes, typename Rule>
[[gnu::flatten]] void gather(const Planes& from, Index channels, const float* addend,
                             const Square<float>& to) {
  constexpr int kSide = Rule::kSide;
  const Panels<const float> first{from.data, 0, from.panel};
  const Index plane = from.plane;
  for (Index c = 0; c < channels; c += kWidth<Lanes>) {
    std::array<AtPoints<Lanes>, kSide> rows;
    const float* place = first.at(0, c);
#pragma GCC unroll 6
    for (int x = 0; x < kSpreadTile; ++x) {
      AtPoints<Lanes> column{};
      for (int y = 0; y < kSpreadTile; ++y, place += plane) column[y] = load<Lanes>(place);
      const auto narrower = Rule::gather(column);
      for (int y = 0; y < kSide; ++y) rows[y][x] = narrower[y];
    }
#pragma GCC unroll 4
    for (int y = 0; y < kSide; ++y) {
      const auto row = Rule::gather(rows[y]);
      for (int x = 0; x < kSide; ++x) {
        float* const pixel = to[y * kSide + x] + c;
        store(pixel, row[x] + load<Lanes>(addend != nullptr ? addend + c : pixel));
      }
    }
  }
}

}  // namespace lockstep::kernels::wide
