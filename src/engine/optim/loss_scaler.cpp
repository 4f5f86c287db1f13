#include "engine/optim/loss_scaler.h"

#include <lockstep/error.h>

#include <algorithm>

namespace lockstep {
namespace {

constexpr std::int64_t kStepsToGrow = 2000;
constexpr double kLeastScale = 0x1p-14;
constexpr double kMostScale = 0x1p64;

}  // namespace

void LossScaler::observe(bool overflowed) {
  if (overflowed) {
    scale_ /= 2;
    good_steps_ = 0;
  } else if (++good_steps_ == kStepsToGrow) {
    scale_ = std::min(2 * scale_, kMostScale);
    good_steps_ = 0;
  }
  if (scale_ >= kLeastScale) return;
  throw Error(
      "the loss or its gradients are not finite at any loss scale; no weight has been "
      "changed by them",
      "lower the learning rate, or use --precision bf16-mixed, which has float32's range");
}

State LossScaler::save() const {
  State state;
  state.set("scale", scale_);
  state.set("good_steps", good_steps_);
  return state;
}

void LossScaler::load(const State& state) {
  scale_ = state.real("scale");
  good_steps_ = state.integer("good_steps");
}

}  // namespace lockstep
