#include "train/step/training_step.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <lockstep/module.h>

#include <bit>

#include "engine/data/seeding.h"
#include "train/metrics/profiler.h"
#include "train/step/autocast.h"

namespace lockstep {
namespace {

std::unique_ptr<SyncBatchNorm> sync_batch_norm_for(detail::Context& context) {
  if (!context.options.sync_batchnorm || context.group.size() == 1) return nullptr;
  return std::make_unique<SyncBatchNorm>(context.group, context.collective_scheduler,
                                         context.device);
}

BufferSync::Mode buffer_mode(const TrainerOptions& options) {
  return {.deterministic = options.deterministic, .may_undo = options.precision == "16-mixed"};
}

}  // namespace

TrainingStep::TrainingStep(detail::Context& context, const Batching& batching,
                           std::int64_t most_slots, std::optional<std::int64_t> planned_steps)
    : context_(context),
      batching_(batching),
      buffers_(context.module->buffers(), context.group, buffer_mode(context.options)),
      optimizers_(context, {.buffers = buffers_.count(), .slots = most_slots}, planned_steps),
      automatic_(optimizers_.is_manual() ? nullptr : &optimizers_.all()[0]),
      control_(automatic_ != nullptr ? &automatic_->control() : nullptr),
      sync_batch_norm_(sync_batch_norm_for(context)),
      batch_norms_(*context.module, sync_batch_norm_.get(),
                   batching.micro == 1 && !sync_batch_norm_) {
  if (automatic_ == nullptr) {
    manual_.emplace(context, optimizers_, most_slots);
    control_ = &manual_control_.emplace(ControlBlock::Sizes{0, buffers_.count(), most_slots},
                                        context.group.rank(), context.device);
  }
}

StepOutcome TrainingStep::run(Feed& feed) {
  context_.call(LOCKSTEP_HOOK(on_train_batch_start));
  optimizers_.check_still_frozen();
  const StepShape shape = feed.begin_step();
  control_->clear();
  automatic_ != nullptr ? automatic_->begin_step(shape) : manual_->begin_step(shape);
  buffers_.begin_step();
  optimizers_.agreement().watch();
  bool had_samples = false;
  while (true) {
    context_.enter("loading data");
    const std::optional<MicroBatch> micro = feed.next();
    if (!micro) break;
    had_samples = true;
    context_.collective_scheduler.begin_round(micro->round);
    buffers_.before_micro_batch();
    const bool used = learn_from(*micro);
    if (ParameterShards* const shards = optimizers_.shards()) shards->after_micro_batch();
    if (automatic_ != nullptr) automatic_->exchange().after_micro_batch(micro->slot);
    buffers_.after_micro_batch(micro->slot, used ? micro->batch.size() : 0, *control_);
  }
  exchange(feed, shape.slots);
  compare_weights(had_samples);

  const ControlBlock::Totals totals = control_->totals();
  if (totals.samples == 0) {
    throw UsageError(
        fmt::format("the training stream gave no sample in epoch {}", context_.position.epoch),
        "make Stream::start go back to its beginning");
  }
  StepOutcome outcome{.samples = totals.samples,
                      .batches = batching_.batches_in(shape.samples),
                      .ends_epoch = !control_->raised(ControlBlock::kMoreData)};
  if (control_->raised(ControlBlock::kRequest)) {
    outcome.decision = context_.requests.agree(context_.group.link());
  }
  if (totals.weight > 0) outcome.loss = totals.weighted_loss / totals.weight;
  if (automatic_ != nullptr) automatic_->update();
  return outcome;
}

void TrainingStep::exchange(const Feed& feed, std::int64_t slots) {
  context_.enter("training step");
  context_.time_as(Profiler::kExchange);
  context_.collective_scheduler.drain();
  if (feed.has_more()) control_->raise(ControlBlock::kMoreData);
  if (context_.requests.any()) control_->raise(ControlBlock::kRequest);
  if (optimizers_.agreement().has_rewritten()) control_->raise(ControlBlock::kRewritten);
  buffers_.mark_changes(*control_);
  if (automatic_ != nullptr) {
    automatic_->exchange().finish();
  } else {
    const at::Tensor message = control_->message();
    context_.group.all_reduce(kGradientExchange, message);
    control_->read_from(message, context_.group);
  }
  buffers_.finish(*control_, slots);
}

// Before the update, since a sharded one ends by overwriting every rank's weights.
void TrainingStep::compare_weights(bool had_samples) {
  const WeightAgreement& agreement = optimizers_.agreement();
  if (control_->raised(ControlBlock::kRewritten)) agreement.check_rewritten(had_samples);
  // At steps 1, 2, 4, 8 and so on: early, and at next to no cost in a long run.
  if (std::has_single_bit(++steps_taken_)) agreement.check();
}

at::Tensor TrainingStep::forward(const MicroBatch& micro) {
  std::optional<BatchNormLayers::SingleSample> single_sample;
  if (micro.batch.size() == 1) single_sample.emplace(batch_norms_);
  const Autocast precision(context_.device, context_.options.precision);
  context_.recorder.set_batch(&micro.batch);
  if (manual_) manual_->begin_micro_batch(micro);
  at::Tensor loss = context_.module->training_step(micro.batch);
  if (manual_) manual_->end_micro_batch();
  context_.recorder.set_batch(nullptr);
  return loss;
}

bool TrainingStep::learn_from(const MicroBatch& micro) {
  context_.enter("training step");
  seed_global_generator({context_.seed, kSeedMicroBatch, context_.position.step, micro.slot});
  loss_weight = static_cast<double>(micro.batch.size());
  const at::Tensor loss = forward(micro);
  if (automatic_ != nullptr) {
    control_->record(micro.slot, micro.batch.size(), 0, 0);
    return automatic_->learn_from(loss, micro, {.weight = static_cast<float>(loss_weight)});
  }
  // What a manual step returns is only shown.
  const bool is_number = loss.defined() && loss.numel() == 1;
  control_->record(micro.slot, micro.batch.size(), is_number ? loss_weight : 0, 0);
  if (is_number) control_->record_unread_loss(micro.slot, loss);
  return true;
}

}  // namespace lockstep
