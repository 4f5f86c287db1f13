#pragma once
#include <ATen/core/Generator.h>

#include <cstdint>

#include "engine/torch_compat/generators.h"

namespace lockstep {

/// While it lives, LibTorch's random functions on this thread draw from it rather than from the
/// global generator. Seeded alike, the two give the same numbers. So a loader thread never takes
/// numbers that were meant for dropout, and reads what the training thread would have read.
class PrivateGenerator {
 public:
  /// Call it before starting threads that will make one. Later calls do nothing.
  static void install() { torch_compat::GeneratorOverride::install(); }

  PrivateGenerator();

  /// Costs nothing until a number is drawn.
  void seed(std::uint64_t seed);
  /// Throws Error if the program has since seeded the global generator, which this cannot follow.
  [[nodiscard]] const at::Generator& get();

 private:
  torch_compat::GeneratorOverride override_;
  std::int64_t program_seeds_;
  std::uint64_t seed_ = 0;
  at::Generator generator_;
};

}  // namespace lockstep
