#include "train/step/distributed_optimizer.h"

#include <ATen/ops/full_like.h>
#include <c10/core/GradMode.h>
#include <fmt/format.h>
#include <lockstep/error.h>

#include <cmath>

#include "base/console.h"
#include "engine/optim/gradient_math.h"
#include "engine/optim/loose_gradients.h"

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
                                           const Optimization* optimization,
                                           const NamedParameters& trainable,
                                           std::vector<at::Tensor> loose, const Layout& layout,
                                           ControlBlock::Sizes sizes)
    : parts_(parts),
      clipping_(plan.clipping),
      tolerates_overflow_(plan.tolerates_overflow),
      sums_loose_(layout.leaves_values && !plan.deterministic),
      loose_(std::move(loose)),
      flat_(trainable, layout),
      // One more mark says that some loose parameter has a gradient.
      control_({std::ssize(flat_.parameters()) + (sums_loose_ ? 1 : 0), sizes.buffers, sizes.slots},
               parts.rank.group.rank(), parts.rank.device),
      exchange_(exchange_for(parts.rank, plan, flat_, control_)) {
  if (plan.precision == Precision::kFloat16) scaler_.emplace();
  if (optimization == nullptr) return;
  const auto* own = std::get_if<std::shared_ptr<torch::optim::Optimizer>>(&optimization->optimizer);
  knows_buckets_ = own == nullptr;
  optimizer_ = own != nullptr ? adapt_torch_optimizer(*own, parts.model.named_parameters())
                              : make_fused_optimizer(*optimization, flat_, parts.rank.group);
}

DistributedOptimizer::Legacy DistributedOptimizer::bequeath() {
  if (knows_buckets_) return {.state = optimizer_->save(), .scaler = scaler_};
  return {.optimizer = std::move(optimizer_), .scaler = scaler_};
}

void DistributedOptimizer::inherit(Legacy legacy) {
  const c10::NoGradGuard no_grad;
  scaler_ = legacy.scaler;
  if (legacy.state) return optimizer_->load(*legacy.state);
  optimizer_ = std::move(legacy.optimizer);
}

void DistributedOptimizer::begin_step(const StepShape& shape) {
  step_samples_ = static_cast<double>(shape.samples);
  has_gradients_ = false;
  control_.clear();
  exchange_->begin_step(shape.slots);
  if (flat_.layout().keeps_gradients && parts_.rank.is_main()) return;
  for (const at::Tensor& one : loose_) one.mutable_grad().reset();
}

void DistributedOptimizer::finish_exchange() {
  for (const at::Tensor& one : loose_) {
    if (!one.grad().defined()) continue;
    // Otherwise it was unfrozen within this step, and is trained from the next.
    sums_loose_ ? control_.mark_used(flat_.parameters().size()) : one.mutable_grad().reset();
  }
  exchange_->finish();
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
  if (!std::isfinite(value) && !scaler_ && !tolerates_overflow_ && !micro.is_filler) {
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
  if (micro.is_filler) return true;  // The other ranks' backward passes may need its own.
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
  const double share = micro.is_filler ? 0 : how.weight / step_samples_;
  const double factor = share * (scaler_ ? scaler_->scale() : 1);
  parts_.model.backward(loss, factor, [&] {
    wide.backward(first_gradient(wide, factor), how.retain_graph, /*create_graph=*/false, inputs);
  });
  return true;
}

at::Tensor DistributedOptimizer::first_gradient(const at::Tensor& loss, double factor) {
  if (loss.is_cpu()) return at::full_like(loss, factor);
  const at::Tensor& kept = first_gradient_.tensor;
  if (!kept.defined() || first_gradient_.factor != factor ||
      kept._version() != first_gradient_.version || kept.dtype() != loss.dtype() ||
      kept.sizes() != loss.sizes()) {
    const at::Tensor fresh = at::full_like(loss, factor);
    first_gradient_ = {fresh, factor, fresh._version()};
  }
  return kept;
}

void DistributedOptimizer::prepare_gradients() {
  const ControlBlock::Totals totals = control_.totals();
  const bool overflowed = totals.rank_of_bad_loss || control_.raised(ControlBlock::kNotFinite);
  const bool may_be_mended = parts_.model.is_guest() && !totals.rank_of_bad_loss;
  if (totals.weight > 0 && overflowed && !scaler_ && !tolerates_overflow_ && !may_be_mended) {
    fail_for_non_finite(totals);
  }
  const double scale = step_samples_ / totals.weight / (scaler_ ? scaler_->scale() : 1);
  if (scaler_ && totals.weight > 0) {
    scaler_->observe(overflowed);
    if (overflowed) {
      console::record(fmt::format("step {} is skipped for an overflow; the loss scale is now {}",
                                  parts_.position.step + 1, scaler_->scale()));
    }
  }
  has_gradients_ = totals.weight > 0 && !(overflowed && scaler_);
  if (!has_gradients_) {
    flat_.release_gradients();
    for (const at::Tensor& one : loose_) one.mutable_grad().reset();
    return;
  }
  if (scale != 1) scale_gradients(flat_, scale);
  for (std::size_t i = 0; i < flat_.parameters().size(); ++i) {
    flat_.expose_gradient(i, control_.used(i));
  }
  if (sums_loose_ && control_.used(flat_.parameters().size())) {
    sum_loose_gradients(loose_, scale, parts_.rank.group);
  }
  parts_.hooks.call(Hook::kBeforeOptimizerStep);

  parts_.phases.enter("optimizer step");
  flat_.reclaim(/*blocks_are_whole=*/false);
  parts_.model.clip_gradients([this] {
    if (clipping_) clip(*clipping_);
  });
}

void DistributedOptimizer::clip(const Clipping& clipping) {
  if (clipping.by == Clipping::By::kValue) {
    clamp_gradients(flat_, clipping.limit);
  } else {
    clip_gradient_norm(flat_, clipping.limit, parts_.rank.group);
  }
}

void DistributedOptimizer::accept_gradients() {
  if (!has_gradients_) return;
  flat_.reclaim(/*blocks_are_whole=*/false);
  if (!control_.raised(ControlBlock::kNotFinite) || tolerates_overflow_) return;
  bool is_mended = !flat_.layout().shards_gradients;
  for (std::size_t i = 0; is_mended && i < flat_.parameters().size(); ++i) {
    is_mended = !flat_.has_gradient(i) || all_finite(flat_.parameters()[i].gradient.cpu());
  }
  if (!is_mended) fail_for_non_finite(control_.totals());
}

void DistributedOptimizer::update() {
  if (!std::exchange(has_gradients_, false)) return;
  if (optimizer_) optimizer_->step();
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
