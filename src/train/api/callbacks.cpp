#include <fmt/format.h>
#include <lockstep/callbacks.h>
#include <lockstep/trainer.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/console.h"
#include "base/direction.h"

namespace lockstep {

EarlyStopping::EarlyStopping(EarlyStoppingOptions options)
    : options_(std::move(options)),
      sign_(higher_is_better(options_.monitor, options_.mode, "EarlyStopping's mode") ? -1 : 1) {}

void EarlyStopping::on_fit_start() {
  best_.reset();
  misses_ = 0;
  has_stopped_ = false;
  console::info(fmt::format("training stops early once {} stops {}", options_.monitor,
                            sign_ < 0 ? "rising" : "falling"));
}

void EarlyStopping::on_monitor() {
  const std::optional<double> value = trainer().monitored(options_.monitor);
  if (!value) return;
  if (!std::isfinite(*value)) {
    console::warn(fmt::format("stopping early: {} is {}", options_.monitor, *value));
    has_stopped_ = true;
    trainer().request_stop();
  } else if (!best_ || sign_ * (*best_ - *value) > std::abs(options_.min_delta)) {
    best_ = value;
    misses_ = 0;
  } else if (++misses_ >= options_.patience) {
    console::info(fmt::format("stopping early: {} has not improved on {:.5g} in {} checks",
                              options_.monitor, *best_, misses_));
    has_stopped_ = true;
    trainer().request_stop();
  }
}

void EarlyStopping::on_save_checkpoint(State& state) {
  state.set("monitor", options_.monitor);
  state.set("misses", misses_);
  state.set("sign", sign_);
  state.set("patience", options_.patience);
  state.set("stopped", has_stopped_ ? 1 : 0);
  if (best_) state.set("best", *best_);
}

void EarlyStopping::on_load_checkpoint(const State& state) {
  misses_ = state.integer("misses");
  best_ = state.contains("best") ? std::optional(state.real("best")) : std::nullopt;
  bool is_reversed = false;
  bool has_more_patience = false;
  if (state.contains("sign")) {
    has_stopped_ = state.integer("stopped") != 0;
    is_reversed = state.real("sign") != sign_;
    has_more_patience = options_.patience > std::max(state.integer("patience"), misses_);
  } else {  // The first release stored no direction. A miss that beats the best reveals it.
    has_stopped_ = misses_ >= options_.patience;
    const auto latest = trainer().metrics().find(options_.monitor);
    is_reversed = misses_ > 0 && best_ && latest != trainer().metrics().end() &&
                  sign_ * (*best_ - latest->second) > std::abs(options_.min_delta);
  }
  const bool starts_over = is_reversed || state.text("monitor") != options_.monitor;
  if (starts_over) {
    best_.reset();
    misses_ = 0;
  }
  if ((starts_over || has_more_patience) && std::exchange(has_stopped_, false)) {
    trainer().cancel_stop();
  }
}

void LearningRateMonitor::on_train_batch_start() {
  const std::vector<double> rates = trainer().learning_rates();
  for (std::size_t group = 0; group < rates.size(); ++group) {
    log(rates.size() == 1 ? "lr" : fmt::format("lr/group{}", group), rates[group]);
  }
}

}  // namespace lockstep
