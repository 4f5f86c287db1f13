#include "train/step/training_step.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <bit>

#include "train/metrics/profiler.h"
#include "train/metrics/recorder.h"
#include "train/step/autocast.h"
#include "train/step/automatic_updates.h"
#include "train/step/guest_updates.h"
#include "train/step/manual_updates.h"

namespace lockstep {
namespace {

std::unique_ptr<SyncBatchNorm> sync_batch_norm_for(const Rank& rank, const StepPlan& plan) {
  if (!plan.syncs_batch_norm || rank.group.size() == 1) return nullptr;
  return std::make_unique<SyncBatchNorm>(rank.group, rank.collectives, rank.device);
}

}  // namespace

TrainingStep::TrainingStep(const StepParts& parts, const StepPlan& plan, const Shape& shape,
                           Recorder& recorder, Requests& requests)
    : parts_(parts),
      plan_(plan),
      shape_(shape),
      recorder_(recorder),
      requests_(requests),
      buffers_(sync_buffers()),
      optimizers_(parts, plan, sizes(), shape.planned_steps),
      updates_(choose_updates()),
      sync_batch_norm_(sync_batch_norm_for(parts.rank, plan)),
      batch_norms_(parts.model, sync_batch_norm_.get(),
                   shape.batching.micro == 1 && !sync_batch_norm_ && !parts.model.is_guest()) {
  batch_norms_.set_active(!parts.model.is_guest());
}

std::vector<at::Tensor> TrainingStep::list_buffers() const {
  std::vector<at::Tensor> buffers;
  if (parts_.model.is_guest() && !plan_.deterministic && parts_.rank.group.size() == 1)
    return buffers;
  for (const auto& entry : parts_.model.named_buffers()) buffers.push_back(entry.second);
  return buffers;
}

std::unique_ptr<BufferSync> TrainingStep::sync_buffers() const {
  return std::make_unique<BufferSync>(
      list_buffers(), parts_.rank.group,
      BufferSync::Mode{.deterministic = plan_.deterministic,
                       .may_undo = plan_.precision == Precision::kFloat16,
                       .counts_skipped = parts_.model.is_guest()});
}

std::unique_ptr<Updates> TrainingStep::choose_updates() {
  if (!optimizers_.is_manual())
    return std::make_unique<AutomaticUpdates>(parts_.model, optimizers_);
  if (parts_.model.is_guest()) {
    return std::make_unique<GuestUpdates>(parts_.rank, plan_, optimizers_, sizes());
  }
  return std::make_unique<ManualUpdates>(parts_, plan_, optimizers_, sizes());
}

void TrainingStep::follow_model() {
  const bool relist = parts_.model.has_new_tensors();
  const std::int64_t buffers_before = buffers_->count();
  if (const auto now = relist ? std::optional(list_buffers()) : std::nullopt) {
    buffers_->can_follow(*now) ? buffers_->follow(*now) : (void)(buffers_ = sync_buffers());
  }
  optimizers_.follow_model(relist, sizes());
  if (buffers_->count() == buffers_before) return;
  updates_.reset();  // Its destructor withdraws what the next one offers.
  updates_ = choose_updates();
}

void TrainingStep::follow_buffers() {
  if (buffers_->count() == 0) return;
  if (auto replaced = parts_.model.replaced_buffers()) buffers_->follow(*std::move(replaced));
}

// All micro-batches but the last run before the model's optimizer_step, as in Lightning.
StepOutcome TrainingStep::run(Feed& feed) {
  parts_.hooks.call(Hook::kTrainBatchStart);
  parts_.phases.enter("loading data");
  const StepShape shape = feed.begin_step();
  bool is_abandoned = shape.slots == 0;
  std::optional<MicroBatch> micro = is_abandoned ? std::nullopt : next_batch(feed, is_abandoned);
  if (is_abandoned) return {};
  const bool has_samples = micro.has_value();
  follow_model();
  begin_pass(shape);
  std::vector<MicroBatch> kept;
  while (micro && !micro->ends_step) {
    run_micro_batch(*micro);
    if (parts_.model.is_guest()) parts_.rank.collectives.drain();  // Its hooks may communicate.
    parts_.model.end_batch(*micro);
    if (parts_.model.reruns_closure()) kept.push_back(*std::move(micro));
    micro = next_batch(feed, is_abandoned);
    if (is_abandoned) return {};
  }

  StepOutcome outcome{.batches = shape_.batching.batches_in(shape.samples)};
  updates_->take_step([&] {
    if (outcome.samples > 0) {
      begin_pass(shape);
      for (MicroBatch& earlier : kept) run_micro_batch(earlier);
    }
    if (micro) run_micro_batch(*micro);
    exchange(feed, shape.slots);
    compare_weights(has_samples);
    read_control_block(outcome);
    return outcome.loss;
  });
  if (outcome.samples == 0) {
    throw Error("optimizer_step did not run its closure", "call it at least once in each step");
  }
  return outcome;
}

std::optional<MicroBatch> TrainingStep::next_batch(Feed& feed, bool& is_abandoned) {
  parts_.phases.enter("loading data");
  std::optional<MicroBatch> micro = feed.next();
  if (!micro || !parts_.model.is_guest()) return micro;
  const Rank& rank = parts_.rank;
  parts_.phases.enter(name_of(Hook::kTrainBatchStart));
  rank.generators.seed({rank.seed, kSeedMicroBatch, parts_.position.step, micro->slot, -1});
  is_abandoned = !parts_.model.begin_batch(*micro);
  return micro;
}

void TrainingStep::begin_pass(const StepShape& shape) {
  updates_->begin(shape);
  buffers_->begin_step();
  optimizers_.agreement().watch();
}

void TrainingStep::run_micro_batch(MicroBatch& micro) {
  const Rank& rank = parts_.rank;
  const bool is_guest = parts_.model.is_guest();
  rank.collectives.begin_round(micro.round);
  follow_buffers();
  buffers_->before_micro_batch();
  if (sync_batch_norm_) sync_batch_norm_->set_filler(micro.is_filler);
  // Only where it is needed, since a guest may compile its graph.
  if (is_guest) batch_norms_.set_active(sync_batch_norm_ || micro.size() == 1);
  parts_.phases.enter("training step");
  rank.generators.seed({rank.seed, kSeedMicroBatch, parts_.position.step, micro.slot});
  loss_weight_ = static_cast<double>(micro.size());
  const at::Tensor loss = forward(micro);
  const bool used = updates_->after_forward(loss, micro, loss_weight_) || is_guest;
  if (is_guest) batch_norms_.set_active(false);
  if (ParameterShards* const shards = optimizers_.shards()) shards->after_micro_batch();
  updates_->end_micro_batch(micro);
  follow_buffers();
  if (micro.is_filler) return buffers_->after_filler();
  buffers_->after_micro_batch(micro.slot, used ? micro.size() : 0, updates_->control());
}

at::Tensor TrainingStep::forward(MicroBatch& micro) {
  const Autocast precision(parts_.rank.device, plan_.precision);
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
  // A rank with no samples may hold a block from a validation, which the update would outdate.
  if (ParameterShards* const shards = optimizers_.shards()) shards->after_micro_batch();
  ControlBlock& control = updates_->control();
  if (feed.has_more()) control.raise(ControlBlock::kMoreData);
  if (requests_.any()) control.raise(ControlBlock::kRequest);
  if (optimizers_.agreement().has_rewritten()) control.raise(ControlBlock::kRewritten);
  buffers_->mark_changes(control);
  updates_->exchange();
  buffers_->finish(control, slots);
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
