#pragma once
#include <c10/core/Device.h>

#include <cstdint>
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

/// Seeds LibTorch's global generator from `parts`. Only the training thread may.
void seed_global_generator(std::initializer_list<std::int64_t> parts);

/// From now on, that also seeds the global generator of `device`.
void also_seed_generator_of(c10::Device device);

/// Whether the CPU's generator has been drawn from since it was last seeded.
[[nodiscard]] bool global_generator_was_used();

/// A count that rises whenever the program gives it a seed of its own. Any thread.
[[nodiscard]] std::int64_t count_program_seeds();

}  // namespace lockstep
