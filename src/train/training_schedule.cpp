#include "train/training_schedule.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>

namespace lockstep {
namespace {

constexpr std::int64_t kDefaultEpochs = 1000;

std::optional<std::int64_t> bound(std::optional<std::int64_t> limit) {
  return limit == -1 ? std::nullopt : limit;
}

std::optional<std::int64_t> interval_in_batches(const TrainerOptions& options,
                                                std::optional<std::int64_t> batches) {
  const auto* const fraction = std::get_if<double>(&options.val_check_interval);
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
                                 : std::get<std::int64_t>(options.val_check_interval);
  if (options.check_val_every_n_epoch == 0 || count <= batches.value_or(count)) return count;
  throw UsageError(fmt::format("--val-check-interval is {} batches, but an epoch has only {}",
                               count, batches.value_or(0)),
                   "lower it, or add --check-val-every-n-epoch 0 to count across epochs");
}

bool crosses_multiple(std::int64_t from, std::int64_t by, std::int64_t of) {
  return (from + by) / of > from / of;
}

}  // namespace

TrainingSchedule::TrainingSchedule(const TrainerOptions& options, const Batching& batching,
                                   std::optional<std::int64_t> samples, bool has_validation)
    : options_(options),
      has_validation_(has_validation),
      max_epochs_(bound(options.max_epochs)),
      max_steps_(bound(options.max_steps)) {
  if (!options.max_epochs && !options.max_steps) max_epochs_ = kDefaultEpochs;
  if (samples == 0)
    throw UsageError("the training dataset is empty", "check where it is read from");
  epoch_batches_ = limit_batches(
      options.limit_train_batches,
      samples ? std::optional(batching.batches_in(*samples)) : std::nullopt, "limit-train-batches");
  if (samples && epoch_batches_) {
    epoch_steps_ =
        divide_up(std::min(*samples, batching.samples_in(*epoch_batches_)), batching.global);
  }
  if (has_validation && epoch_batches_ != 0) {
    validation_interval_ = interval_in_batches(options, epoch_batches_);
  }
}

std::optional<std::int64_t> TrainingSchedule::planned_steps() const {
  if (!max_epochs_ || !epoch_steps_) return max_steps_;
  const std::int64_t by_epochs = *max_epochs_ * *epoch_steps_;
  return std::min(by_epochs, max_steps_.value_or(by_epochs));
}

std::optional<double> TrainingSchedule::epoch_fraction(const Position& position) const {
  if (!epoch_batches_) return std::nullopt;
  return static_cast<double>(position.batches) / static_cast<double>(*epoch_batches_);
}

Position TrainingSchedule::advance(Position position, std::int64_t batches, std::int64_t samples,
                                   bool ends_epoch) const {
  const std::int64_t every = options_.check_val_every_n_epoch;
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

bool TrainingSchedule::finished(const Position& position) const {
  const bool may_stop =
      position.epoch >= options_.min_epochs && position.step >= options_.min_steps;
  return (max_steps_ && position.step >= *max_steps_) ||
         (max_epochs_ && position.epoch >= *max_epochs_) || epoch_batches_ == 0 ||
         (position.stop_requested && may_stop);
}

bool TrainingSchedule::checkpoint_due(const Position& position) const {
  const auto every = [](std::int64_t interval, std::int64_t count) {
    return interval > 0 && count % interval == 0;
  };
  return every(options_.checkpoint_every_n_steps, position.step) || finished(position) ||
         (position.batches == 0 && every(options_.checkpoint_every_n_epochs, position.epoch));
}

TrainerOptions expand_fast_dev_run(TrainerOptions options) {
  if (keeps_no_files(options)) options.enable_checkpointing = false;
  const std::int64_t batches = options.fast_dev_run;
  if (batches == 0) return options;
  options.max_epochs = 1;
  options.max_steps = batches;
  options.limit_train_batches = options.limit_val_batches = batches;
  options.limit_test_batches = options.limit_predict_batches = batches;
  options.val_check_interval = 1.0;
  options.check_val_every_n_epoch = 1;
  options.num_sanity_val_steps = 0;
  return options;
}

}  // namespace lockstep
