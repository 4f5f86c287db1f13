#pragma once
#include <ATen/core/Generator.h>
#include <c10/core/Device.h>

#include <cstdint>
#include <functional>
#include <initializer_list>

namespace lockstep {

/// What a seed is for, so that no two uses share numbers. Stored runs depend on these values.
enum SeedUse : std::uint8_t {
  kSeedOrder = 1,
  kSeedSample = 2,
  kSeedCollate = 3,
  kSeedMicroBatch = 4,
  kSeedEvaluation = 5,
  kSeedHook = 6,
  kSeedSetup = 7,
  kSeedAfterCall = 8,
};

/// The generators that a program draws from unless it names one: LibTorch's, for the CPU and for
/// the rank's device, and any that its host has.
class GlobalGenerators {
 public:
  GlobalGenerators() = default;
  GlobalGenerators(c10::Device device, std::function<void(std::uint64_t)> also_seed);

  /// Seeds all from `parts`. Only the training thread may.
  void seed(std::initializer_list<std::int64_t> parts) const;

 private:
  mutable at::Generator of_device_;  // Undefined on the CPU.
  std::function<void(std::uint64_t)> also_seed_;
};

/// Whether the CPU's generator has been drawn from since it was last seeded.
[[nodiscard]] bool global_generator_was_used();

/// A count that rises whenever the program gives it a seed of its own. Any thread.
[[nodiscard]] std::int64_t count_program_seeds();

}  // namespace lockstep
