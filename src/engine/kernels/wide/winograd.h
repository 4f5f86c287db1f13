#pragma once
#include <array>

#include "engine/kernels/wide/lanes.h"

// The transforms of F(2×2, 3×3), from Lavin and Gray, "Fast Algorithms for Convolutional Neural
// Networks" (2015). Each is given along one axis, and is applied along both.
namespace lockstep::kernels::wide {

template <typename Lanes>
struct InputRule {
  static constexpr int kSide = 4;
  static std::array<Lanes, 4> spread(const std::array<Lanes, 4>& x) {
    return {x[0] - x[2], x[1] + x[2], x[2] - x[1], x[1] - x[3]};
  }
  static std::array<Lanes, 4> gather(const std::array<Lanes, 4>& p) {
    return {p[0], p[1] - p[2] + p[3], p[1] + p[2] - p[0], -p[3]};
  }
};

template <typename Lanes>
struct WeightRule {
  static constexpr int kSide = 3;
  static std::array<Lanes, 4> spread(const std::array<Lanes, 3>& w) {
    return {w[0], (w[0] + w[2] + w[1]) * 0.5F, (w[0] + w[2] - w[1]) * 0.5F, w[2]};
  }
  static std::array<Lanes, 3> gather(const std::array<Lanes, 4>& p) {
    return {p[0] + (p[1] + p[2]) * 0.5F, (p[1] - p[2]) * 0.5F, p[3] + (p[1] + p[2]) * 0.5F};
  }
};

template <typename Lanes>
struct OutputRule {
  static constexpr int kSide = 2;
  static std::array<Lanes, 4> spread(const std::array<Lanes, 2>& y) {
    return {y[0], y[0] + y[1], y[0] - y[1], -y[1]};
  }
  static std::array<Lanes, 2> gather(const std::array<Lanes, 4>& p) {
    return {p[0] + p[1] + p[2], p[1] - p[2] - p[3]};
  }
};

template <typename Lanes, typename Rule>
[[gnu::flatten]] void spread(const Square<const float>& from, Index channels, const Planes& to) {
  constexpr int kSide = Rule::kSide;
  const Panels<float> first{to.data, 0, to.panel};
  const Index plane = to.plane;
  for (Index c = 0; c < channels; c += kWidth<Lanes>) {
    std::array<std::array<Lanes, kSide>, 4> columns{};
    for (int y = 0; y < kSide; ++y) {
      std::array<Lanes, kSide> row{};
      for (int x = 0; x < kSide; ++x) row[x] = load<Lanes>(from[y * kSide + x] + c);
      const auto wider = Rule::spread(row);
      for (int x = 0; x < 4; ++x) columns[x][y] = wider[x];
    }
    float* place = first.at(0, c);
    for (int x = 0; x < 4; ++x) {
      const auto column = Rule::spread(columns[x]);
      for (int y = 0; y < 4; ++y, place += plane) store(place, column[y]);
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
    std::array<std::array<Lanes, 4>, kSide> rows{};
    const float* place = first.at(0, c);
    for (int x = 0; x < 4; ++x) {
      std::array<Lanes, 4> column{};
      for (int y = 0; y < 4; ++y, place += plane) column[y] = load<Lanes>(place);
      const auto narrower = Rule::gather(column);
      for (int y = 0; y < kSide; ++y) rows[y][x] = narrower[y];
    }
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
