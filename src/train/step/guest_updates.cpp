#include "train/step/guest_updates.h"

#include <lockstep/error.h>

#include <bit>

#include "engine/optim/loose_gradients.h"

namespace lockstep {
namespace {

enum Subject : std::uint8_t { kWeights, kGradients };

}  // namespace

GuestUpdates::GuestUpdates(const Rank& rank, const StepPlan& plan, OptimizerSet& optimizers,
                           ControlBlock::Sizes sizes)
    : rank_(rank), optimizers_(optimizers), control_(sizes, rank.group.rank(), rank.device) {
  if (sizes.slots > rank.group.size() || plan.deterministic) {
    throw UsageError(
        "manual optimization updates the weights within a batch, so a step can hold only one batch "
        "for each rank, and its result depends on their number",
        "leave out global_batch_size, and resume on no fewer ranks");
  }
  rank.collectives.offer(
      CollectiveScheduler::kManualStep,
      [this](const CollectiveScheduler::Operation& operation) { serve(operation); });
}

GuestUpdates::~GuestUpdates() { rank_.collectives.offer(CollectiveScheduler::kManualStep, {}); }

bool GuestUpdates::after_forward(const at::Tensor& /*loss*/, const MicroBatch& micro,
                                 double /*weight*/) {
  if (!micro.is_filler) control_.record(micro.slot, micro.size(), 0, 0);
  optimizers_.agreement().watch();  // Its updates are not to be compared in every step.
  return true;
}

void GuestUpdates::exchange() {
  const at::Tensor message = control_.message();
  rank_.group.all_reduce(kGradientExchange, message);
  control_.read_from(message, rank_.group);
}

// The gradients that earlier passes left are alike on all ranks, so a plain mean keeps them, and
// the weights go on the losses.
double GuestUpdates::share_of_loss(double weight) {
  if (rank_.group.size() == 1) return 1;
  if (!rank_.collectives.in_round()) {
    throw Error("manual_backward was called outside training_step", "call it there");
  }
  const float mine = is_filler_ ? 0 : static_cast<float>(weight);
  rank_.collectives.ask(CollectiveScheduler::kManualStep, kWeights,
                        {std::bit_cast<std::int32_t>(mine)});
  return mine == 0 ? 0 : static_cast<double>(mine) * rank_.group.size() / total_weight_;
}

void GuestUpdates::average_gradients() {
  if (rank_.group.size() > 1) rank_.collectives.ask(CollectiveScheduler::kManualStep, kGradients);
}

void GuestUpdates::serve(const CollectiveScheduler::Operation& operation) {
  if (operation.subject == kGradients) {
    std::vector<at::Tensor> all;
    for (const auto& entry : optimizers_.listed()) all.push_back(entry.second);
    return sum_loose_gradients(all, 1.0 / rank_.group.size(), rank_.group);
  }
  total_weight_ = 0;
  for (const auto& said : operation.askers) {
    if (said) total_weight_ += std::bit_cast<float>(static_cast<std::int32_t>((*said)[0]));
  }
}

}  // namespace lockstep
