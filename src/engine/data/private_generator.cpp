#include "engine/data/private_generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <lockstep/error.h>

#include "engine/data/seeding.h"

namespace lockstep {

PrivateGenerator::PrivateGenerator()
    : override_([this] { return get(); }), program_seeds_(count_program_seeds()) {}

void PrivateGenerator::seed(std::uint64_t seed) {
  seed_ = seed;
  generator_ = at::Generator();
}

const at::Generator& PrivateGenerator::get() {
  if (count_program_seeds() != program_seeds_) {
    throw Error("it draws from LibTorch's global generator, which the program has seeded itself",
                "pass random.generator() to its random functions, or override "
                "needs_training_thread");
  }
  if (!generator_.defined()) generator_ = at::detail::createCPUGenerator(seed_);
  return generator_;
}

}  // namespace lockstep
