#include <fmt/format.h>
#include <lockstep/callbacks.h>
#include <lockstep/trainer.h>

#include <cmath>

#include "base/console.h"
#include "engine/optim/scheduler.h"

namespace lockstep {

EarlyStopping::EarlyStopping(EarlyStoppingOptions options)
    : options_(std::move(options)),
      sign_(higher_is_better(options_.monitor, options_.mode) ? -1 : 1) {}

void EarlyStopping::on_fit_start() {
  best_.reset();
  misses_ = 0;
}

void EarlyStopping::on_monitor() {
  const std::optional<double> value = trainer().monitored(options_.monitor);
  if (!value) return;
  if (!std::isfinite(*value)) {
    console::warn(fmt::format("stopping early: {} is {}", options_.monitor, *value));
    trainer().request_stop();
  } else if (!best_ || sign_ * (*best_ - *value) > std::abs(options_.min_delta)) {
    best_ = value;
    misses_ = 0;
  } else if (++misses_ >= options_.patience) {
    console::info(fmt::format("stopping early: {} has not improved on {:.5g} in {} checks",
                              options_.monitor, *best_, misses_));
    trainer().request_stop();
  }
}

void EarlyStopping::on_save_checkpoint(State& state) {
  state.set("monitor", options_.monitor);
  state.set("misses", misses_);
  if (best_) state.set("best", *best_);
}

void EarlyStopping::on_load_checkpoint(const State& state) {
  if (state.text("monitor") != options_.monitor) return;
  misses_ = state.integer("misses");
  best_ = state.contains("best") ? std::optional(state.real("best")) : std::nullopt;
}

void LearningRateMonitor::on_train_batch_start() {
  const std::vector<double> rates = trainer().learning_rates();
  for (std::size_t group = 0; group < rates.size(); ++group) {
    log(rates.size() == 1 ? "lr" : fmt::format("lr/group{}", group), rates[group]);
  }
}

}  // namespace lockstep
