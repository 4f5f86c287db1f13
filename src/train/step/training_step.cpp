#include "train/step/training_step.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <bit>

#include "train/metrics/profiler.h"
#include "train/metrics/recorder.h"
#include "train/step/autocast.h"
#include "train/step/automatic_updates.h"
#include "train/step/manual_updates.h"

namespace lockstep {
namespace {

std::vector<at::Tensor> buffers_of(const Model& model) {
  std::vector<at::Tensor> buffers;
  for (const auto& entry : model.named_buffers()) buffers.push_back(entry.second);
  return buffers;
}

std::unique_ptr<Updates> updates_for(const StepParts& parts, const StepPlan& plan,
                                     OptimizerSet& optimizers, ControlBlock::Sizes sizes) {
  if (optimizers.is_manual())
    return std::make_unique<ManualUpdates>(parts, plan, optimizers, sizes);
  return std::make_unique<AutomaticUpdates>(parts.model, optimizers.all().front());
}

std::unique_ptr<SyncBatchNorm> sync_batch_norm_for(const Rank& rank, const StepPlan& plan) {
  if (!plan.syncs_batch_norm || rank.group.size() == 1) return nullptr;
  return std::make_unique<SyncBatchNorm>(rank.group, rank.collectives, rank.device);
}

}  // namespace

TrainingStep::TrainingStep(const StepParts& parts, const StepPlan& plan, const Shape& shape,
                           Recorder& recorder, Requests& requests)
    : parts_(parts),
      precision_(plan.precision),
      batching_(shape.batching),
      recorder_(recorder),
      requests_(requests),
      buffers_(
          buffers_of(parts.model), parts.rank.group,
          {.deterministic = plan.deterministic, .may_undo = precision_ == Precision::kFloat16}),
      optimizers_(parts, plan, {.buffers = buffers_.count(), .slots = shape.most_slots},
                  shape.planned_steps),
      updates_(updates_for(parts, plan, optimizers_,
                           {.buffers = buffers_.count(), .slots = shape.most_slots})),
      sync_batch_norm_(sync_batch_norm_for(parts.rank, plan)),
      batch_norms_(parts.model, sync_batch_norm_.get(), batching_.micro == 1 && !sync_batch_norm_) {
}

StepOutcome TrainingStep::run(Feed& feed) {
  parts_.hooks.call(Hook::kTrainBatchStart);
  optimizers_.check_still_frozen();
  const StepShape shape = feed.begin_step();
  StepOutcome outcome{.batches = batching_.batches_in(shape.samples)};
  std::vector<MicroBatch> kept;
  updates_->take_step([&] {
    updates_->begin(shape);
    buffers_.begin_step();
    optimizers_.agreement().watch();
    const bool had_samples = run_micro_batches(feed, kept);
    exchange(feed, shape.slots);
    compare_weights(had_samples);
    read_control_block(outcome);
    return outcome.loss;
  });
  if (outcome.samples == 0) {
    throw Error("optimizer_step did not run its closure", "call it at least once in each step");
  }
  return outcome;
}

bool TrainingStep::run_micro_batches(Feed& feed, std::vector<MicroBatch>& kept) {
  bool had_samples = !kept.empty();
  for (MicroBatch& micro : kept) run_micro_batch(micro);
  while (true) {
    parts_.phases.enter("loading data");
    std::optional<MicroBatch> micro = feed.next();
    if (!micro) return had_samples;
    had_samples = true;
    run_micro_batch(*micro);
    if (parts_.model.reruns_closure()) kept.push_back(*std::move(micro));
  }
}

void TrainingStep::run_micro_batch(MicroBatch& micro) {
  const Rank& rank = parts_.rank;
  rank.collectives.begin_round(micro.round);
  buffers_.before_micro_batch();
  parts_.phases.enter("training step");
  rank.generators.seed({rank.seed, kSeedMicroBatch, parts_.position.step, micro.slot});
  loss_weight_ = static_cast<double>(micro.size());
  const at::Tensor loss = forward(micro);
  const bool used = updates_->after_forward(loss, micro, loss_weight_);
  if (ParameterShards* const shards = optimizers_.shards()) shards->after_micro_batch();
  updates_->end_micro_batch(micro);
  buffers_.after_micro_batch(micro.slot, used ? micro.size() : 0, updates_->control());
}

at::Tensor TrainingStep::forward(MicroBatch& micro) {
  const Autocast precision(parts_.rank.device, precision_);
  recorder_.set_batch(&micro.indices);
  updates_->before_forward(micro);
  at::Tensor loss = parts_.model.training_step(micro);
  recorder_.set_batch(nullptr);
  return loss;
}

void TrainingStep::exchange(const Feed& feed, std::int64_t slots) {
  parts_.phases.enter("training step");
  parts_.phases.time_as(Profiler::kExchange);
  parts_.rank.collectives.drain();
  ControlBlock& control = updates_->control();
  if (feed.has_more()) control.raise(ControlBlock::kMoreData);
  if (requests_.any()) control.raise(ControlBlock::kRequest);
  if (optimizers_.agreement().has_rewritten()) control.raise(ControlBlock::kRewritten);
  buffers_.mark_changes(control);
  updates_->exchange();
  buffers_.finish(control, slots);
}

// Before the update, since a sharded one ends by overwriting every rank's weights.
void TrainingStep::compare_weights(bool had_samples) {
  const WeightAgreement& agreement = optimizers_.agreement();
  if (updates_->control().raised(ControlBlock::kRewritten)) agreement.check_rewritten(had_samples);
  // At steps 1, 2, 4, 8 and so on: early, and at next to no cost in a long run.
  if (std::has_single_bit(++exchanges_)) agreement.check();
}

void TrainingStep::read_control_block(StepOutcome& outcome) {
  const ControlBlock& control = updates_->control();
  const ControlBlock::Totals totals = control.totals();
  if (totals.samples == 0) {
    throw UsageError(
        fmt::format("the training stream gave no sample in epoch {}", parts_.position.epoch),
        "make Stream::start go back to its beginning");
  }
  outcome.samples = totals.samples;
  outcome.ends_epoch = !control.raised(ControlBlock::kMoreData);
  outcome.loss =
      totals.weight > 0 ? std::optional(totals.weighted_loss / totals.weight) : std::nullopt;
  if (control.raised(ControlBlock::kRequest))
    outcome.decision.add(requests_.agree(parts_.rank.link()));
}

}  // namespace lockstep
