#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <lockstep/random.h>

#include <cmath>
#include <mutex>
#include <numbers>
#include <utility>

#include "base/hash.h"
#include "engine/data/seeding.h"
#include "engine/torch_compat/generators.h"

namespace lockstep {
namespace {

// Both are guarded by the global generator's mutex.
std::uint64_t last_global_seed = 0;
std::int64_t program_seeds = 0;

at::CPUGeneratorImpl& global_generator() {
  return *at::detail::getDefaultCPUGenerator().get<at::CPUGeneratorImpl>();
}

void notice_program_seed() {
  const std::uint64_t seed = global_generator().current_seed();
  if (std::exchange(last_global_seed, seed) != seed) ++program_seeds;
}

}  // namespace

Random::result_type Random::operator()() { return mix_bits(state_ += 0x9e3779b97f4a7c15U); }

double Random::uniform(double low, double high) {
  return low + (high - low) * (static_cast<double>((*this)() >> 11U) * 0x1p-53);
}

std::int64_t Random::below(std::int64_t bound) {
  return static_cast<std::int64_t>((*this)() % static_cast<std::uint64_t>(bound));
}

double Random::normal() {
  const double radius = std::sqrt(-2 * std::log(1 - uniform()));
  return radius * std::cos(uniform(0, 2 * std::numbers::pi));
}

at::Generator Random::generator() {
  if (!generator_) generator_ = at::detail::createCPUGenerator((*this)());
  return *generator_;
}

GlobalGenerators::GlobalGenerators(c10::Device device, std::function<void(std::uint64_t)> also_seed)
    : also_seed_(std::move(also_seed)) {
  if (!device.is_cpu()) of_device_ = at::globalContext().defaultGenerator(device);
}

void GlobalGenerators::seed(std::initializer_list<std::int64_t> parts) const {
  const std::uint64_t seed = derive_seed(parts);
  if (also_seed_) also_seed_(seed);
  const std::scoped_lock lock(global_generator().mutex_);
  notice_program_seed();
  global_generator().set_current_seed(seed);
  last_global_seed = seed;
  if (of_device_.defined()) of_device_.set_current_seed(seed);
}

bool global_generator_was_used() {
  return torch_compat::was_drawn_from(at::detail::getDefaultCPUGenerator());
}

std::int64_t count_program_seeds() {
  const std::scoped_lock lock(global_generator().mutex_);
  notice_program_seed();
  return program_seeds;
}

}  // namespace lockstep
