#include "train/training_schedule.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>

namespace lockstep {
namespace {

std::optional<std::int64_t> interval_in_batches(const Limits& limits,
                                                std::optional<std::int64_t> batches) {
  const auto* const fraction = std::get_if<double>(&limits.val_check_interval);
  if (fraction != nullptr && *fraction == 1) return std::nullopt;
  if (fraction != nullptr && *fraction < 1) {
    if (batches) {
      return std::max<std::int64_t>(
          1, static_cast<std::int64_t>(*fraction * static_cast<double>(*batches)));
    }
    throw UsageError(
        fmt::format("--val-check-interval is {}, but a stream has no length", *fraction),
        "give a whole number of batches");
  }
  const std::int64_t count = fraction != nullptr
                                 ? static_cast<std::int64_t>(*fraction)
                                 : std::get<std::int64_t>(limits.val_check_interval);
  if (limits.check_val_every_n_epoch == 0 || count <= batches.value_or(count)) return count;
  throw UsageError(fmt::format("--val-check-interval is {} batches, but an epoch has only {}",
                               count, batches.value_or(0)),
                   "lower it, or add --check-val-every-n-epoch 0 to count across epochs");
}

std::optional<std::int64_t> batches_to_train(const Limits& limits, const Batching& batching,
                                             std::optional<std::int64_t> samples) {
  if (!limits.drops_last)
    return samples ? std::optional(batching.batches_in(*samples)) : std::nullopt;
  if (!samples) {
    throw UsageError("--drop-last cannot be honoured for a stream, whose length is not known",
                     "leave it out, and let the stream end after a whole batch");
  }
  const std::int64_t whole = *samples * batching.batches_per_step / batching.global;
  if (whole > 0) return whole;
  throw UsageError(
      fmt::format("--drop-last leaves nothing, since a batch takes {} samples and there are {}",
                  batching.samples_in(1), *samples),
      "use a smaller batch, or leave it out");
}

bool crosses_multiple(std::int64_t from, std::int64_t by, std::int64_t of) {
  return (from + by) / of > from / of;
}

}  // namespace

TrainingSchedule::TrainingSchedule(const Limits& limits, const Batching& batching,
                                   std::optional<std::int64_t> samples, bool has_validation)
    : limits_(limits), has_validation_(has_validation) {
  if (samples == 0)
    throw UsageError("the training dataset is empty", "check where it is read from");
  epoch_batches_ = limit_batches(limits.train_batches, batches_to_train(limits, batching, samples),
                                 "limit-train-batches");
  if (samples && epoch_batches_) {
    epoch_steps_ =
        divide_up(std::min(*samples, batching.samples_in(*epoch_batches_)), batching.global);
  }
  if (has_validation && epoch_batches_ != 0) {
    validation_interval_ = interval_in_batches(limits, epoch_batches_);
  }
}

std::optional<std::int64_t> TrainingSchedule::planned_steps() const {
  if (!limits_.max_epochs || !epoch_steps_) return limits_.max_steps;
  const std::int64_t by_epochs = *limits_.max_epochs * *epoch_steps_;
  return std::min(by_epochs, limits_.max_steps.value_or(by_epochs));
}

std::optional<double> TrainingSchedule::epoch_fraction(const Position& position) const {
  if (!epoch_batches_) return std::nullopt;
  return static_cast<double>(position.batches) / static_cast<double>(*epoch_batches_);
}

Position TrainingSchedule::advance(Position position, std::int64_t batches, std::int64_t samples,
                                   bool ends_epoch) const {
  const std::int64_t every = limits_.check_val_every_n_epoch;
  const std::int64_t counted = every == 0 ? position.total_batches : position.batches;
  position.validation_due =
      has_validation_ && (every == 0 || (position.epoch + 1) % every == 0) &&
      (validation_interval_ ? crosses_multiple(counted, batches, *validation_interval_)
                            : ends_epoch);
  position.epoch_end_due = ends_epoch;
  position.step += 1;
  position.samples += samples;
  position.batches += batches;
  position.total_batches += batches;
  return position;
}

bool TrainingSchedule::reached_limit(const Position& position) const {
  return (limits_.max_steps && position.step >= *limits_.max_steps) ||
         (limits_.max_epochs && position.epoch >= *limits_.max_epochs) || epoch_batches_ == 0;
}

bool TrainingSchedule::finished(const Position& position) const {
  const bool may_stop = position.epoch >= limits_.min_epochs && position.step >= limits_.min_steps;
  return reached_limit(position) || (position.stop_requested && may_stop);
}

std::string TrainingSchedule::explain_end(const Position& position) const {
  if (epoch_batches_ == 0) return "--limit-train-batches is 0";
  if (!reached_limit(position)) {
    return "the run stopped early there; more patience lifts that, and another --run-dir starts "
           "afresh";
  }
  const bool by_steps = limits_.max_steps && position.step >= *limits_.max_steps;
  return fmt::format(
      "the run has reached --max-{} {}; raise that to go on, or give another --run-dir to start "
      "afresh",
      by_steps ? "steps" : "epochs",
      (by_steps ? limits_.max_steps : limits_.max_epochs).value_or(0));
}

bool TrainingSchedule::checkpoint_due(const Position& position) const {
  const auto every = [](std::int64_t interval, std::int64_t count) {
    return interval > 0 && count % interval == 0;
  };
  return every(limits_.checkpoint_every_n_steps, position.step) ||
         (position.batches == 0 && every(limits_.checkpoint_every_n_epochs, position.epoch));
}

}  // namespace lockstep
