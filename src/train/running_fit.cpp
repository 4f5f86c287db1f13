#include "train/running_fit.h"

#include <lockstep/error.h>

#include <utility>

#include "base/console.h"

namespace lockstep {

void RunningFit::cancel_stop() {
  if (std::exchange(position_.stop_requested, false) || requests_.finish_is_pending()) {
    console::info("the early stop is lifted");
  }
  requests_.cancel_finish();
}

void RunningFit::with_whole_parameters(const std::function<void()>& body) {
  ParameterShards* const shards = step_.optimizers().shards();
  if (shards == nullptr || !shards->is_divided()) return body();
  if (rank_.collectives.in_round()) {
    throw Error("with_whole_parameters was called in a step", "call it in a hook");
  }
  rank_.link().barrier("with_whole_parameters()");
  shards->make_whole();
  body();
  shards->divide();
}

}  // namespace lockstep
