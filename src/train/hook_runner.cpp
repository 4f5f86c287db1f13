#include "train/hook_runner.h"

#include <string_view>

#include "train/model.h"

namespace lockstep {
namespace {

constexpr std::int64_t seed_part(std::string_view name) {
  std::uint64_t bits = 0;
  for (const char letter : name) bits = bits * 131 + letter;
  return static_cast<std::int64_t>(bits);
}

}  // namespace

void HookRunner::call(Hook hook, std::int64_t moment) {
  phases_.enter(name_of(hook));
  rank_.generators.seed({rank_.seed, kSeedHook, moment, seed_part(name_of(hook))});
  model_.call(hook);
}

NamedTensors HookRunner::save_state() {
  phases_.enter("on_save_checkpoint");
  return model_.save_state();
}

void HookRunner::load_state(const NamedTensors& state) {
  phases_.enter("on_load_checkpoint");
  model_.load_state(state);
}

}  // namespace lockstep
