#include "train/step/distributed_optimizer.h"

#include <ATen/ops/full_like.h>
#include <c10/core/GradMode.h>
#include <fmt/format.h>
#include <lockstep/error.h>

#include <cmath>

#include "base/console.h"
#include "engine/optim/gradient_math.h"

namespace lockstep {
namespace {

constexpr const char* kRemedyForLoss =
    "lower the learning rate, clip gradients, or look at those samples";

std::unique_ptr<GradientExchange> exchange_for(const Rank& rank, const StepPlan& plan,
                                               FlatParameters& flat, ControlBlock& control) {
  const ExchangeParts parts{flat, control, rank.group, rank.collectives, plan.compresses_gradients};
  if (plan.deterministic) return make_tree_exchange(parts);
  return flat.layout().shards_gradients ? make_sharded_exchange(parts)
                                        : make_bucket_exchange(parts);
}

}  // namespace

DistributedOptimizer::DistributedOptimizer(const StepParts& parts, const StepPlan& plan,
                                           const Optimization& optimization,
                                           const NamedParameters& trainable, const Layout& layout,
                                           ControlBlock::Sizes sizes)
    : parts_(parts),
      clipping_(plan.clipping),
      flat_(trainable, layout),
      control_({std::ssize(flat_.parameters()), sizes.buffers, sizes.slots},
               parts.rank.group.rank(), parts.rank.device),
      exchange_(exchange_for(parts.rank, plan, flat_, control_)) {
  const auto* own = std::get_if<std::shared_ptr<torch::optim::Optimizer>>(&optimization.optimizer);
  optimizer_ = own != nullptr ? adapt_torch_optimizer(*own, parts.model.named_parameters())
                              : make_fused_optimizer(optimization, flat_, parts.rank.group);
  if (layout.tolerates_overflow) scaler_.emplace();
}

void DistributedOptimizer::begin_step(const StepShape& shape) {
  step_samples_ = static_cast<double>(shape.samples);
  control_.clear();
  exchange_->begin_step(shape.slots);
}

bool DistributedOptimizer::is_usable(const at::Tensor& loss, const MicroBatch& micro,
                                     double weight) {
  if (!loss.defined() || weight == 0) return false;
  if (loss.numel() != 1) {
    throw Error(c10::str("the loss is a tensor of shape ", loss.sizes()),
                "give the mean loss, a single number");
  }
  // Reading a GPU's loss would make the host wait, so that one is judged after the exchange.
  const double value = loss.is_cpu() ? loss.item<double>() : 0;
  if (!std::isfinite(value) && !scaler_) {
    throw Error(
        fmt::format("the loss is not finite ({}) on the batch that starts with sample {}; no "
                    "weight has been changed by it",
                    value, micro.indices.front()),
        kRemedyForLoss);
  }
  if (!loss.requires_grad()) {
    if (!std::exchange(warned_of_constant_loss_, true)) {
      console::warn("training_step returned a loss with no gradient; such batches are skipped");
    }
    return false;
  }
  control_.record(micro.slot, micro.size(), weight, value);
  if (!loss.is_cpu()) control_.record_unread_loss(micro.slot, loss);
  return true;
}

// The total weight is not known until the exchange. Scaling by the step's sample count instead is
// already right whenever weights are sample counts, which saves a pass over the gradients.
bool DistributedOptimizer::backward(const at::Tensor& loss, const MicroBatch& micro,
                                    const Backward& how) {
  if (!is_usable(loss, micro, how.weight)) return false;
  std::optional<at::TensorList> inputs;
  std::vector<at::Tensor> own;
  if (how.own_gradients_only) {
    for (const FlatParameter& parameter : flat_.parameters()) {
      std::ranges::copy_if(parameter.handles, std::back_inserter(own), &at::Tensor::requires_grad);
    }
    if (own.empty()) return false;
    inputs = own;
  }
  flat_.await_gradients();
  if (micro.ends_step) exchange_->before_last_backward();
  parts_.phases.enter("backward pass");
  const at::Tensor wide = loss.itemsize() < sizeof(float) ? loss.to(at::kFloat) : loss;
  const double factor = how.weight / step_samples_ * (scaler_ ? scaler_->scale() : 1);
  parts_.model.backward(loss, [&] {
    wide.backward(at::full_like(wide, factor), how.retain_graph, /*create_graph=*/false, inputs);
  });
  return true;
}

bool DistributedOptimizer::prepare_gradients() {
  const ControlBlock::Totals totals = control_.totals();
  if (totals.weight == 0) return false;
  const bool overflowed = totals.rank_of_bad_loss || control_.raised(ControlBlock::kNotFinite);
  if (overflowed && !scaler_) fail_for_non_finite(totals);
  const double scale = step_samples_ / totals.weight / (scaler_ ? scaler_->scale() : 1);
  if (scaler_) scaler_->observe(overflowed);
  if (overflowed) {
    console::record(fmt::format("step {} is skipped for an overflow; the loss scale is now {}",
                                parts_.position.step + 1, scaler_->scale()));
    return false;
  }
  if (scale != 1) scale_gradients(flat_, scale);
  for (std::size_t i = 0; i < flat_.parameters().size(); ++i) {
    flat_.expose_gradient(i, control_.used(i));
  }
  parts_.hooks.call(Hook::kBeforeOptimizerStep);

  parts_.phases.enter("optimizer step");
  flat_.reclaim(/*blocks_are_whole=*/false);
  parts_.model.clip_gradients([this] { clip(); });
  return true;
}

void DistributedOptimizer::clip() {
  if (!clipping_) return;
  if (clipping_->by == Clipping::By::kValue) {
    clamp_gradients(flat_, clipping_->limit);
  } else {
    clip_gradient_norm(flat_, clipping_->limit, parts_.rank.group);
  }
}

void DistributedOptimizer::update() {
  optimizer_->step();
  share_updated_weights();
}

void DistributedOptimizer::share_updated_weights() {
  if (flat_.layout().owners == 1) return;
  const c10::NoGradGuard no_grad;
  for (const Bucket& bucket : flat_.buckets()) {
    if (bucket.block != kNoBlock) continue;
    parts_.rank.group.all_gather("sharing the updated weights", bucket.values, bucket.owned_values);
  }
}

void DistributedOptimizer::fail_for_non_finite(const ControlBlock::Totals& totals) const {
  if (totals.rank_of_bad_loss) {
    throw Error(fmt::format("the loss of rank {} is not finite; no weight has been changed by it",
                            *totals.rank_of_bad_loss),
                kRemedyForLoss);
  }
  const std::string name = name_non_finite_gradient(flat_);
  throw Error(fmt::format("the sum of the ranks' gradients{} is not finite; no weight has been "
                          "changed by it",
                          name.empty() ? "" : " of " + name),
              "lower the learning rate, or scale the loss down");
}

}  // namespace lockstep
