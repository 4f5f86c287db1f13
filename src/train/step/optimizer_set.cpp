#include "train/step/optimizer_set.h"

#include <c10/core/GradMode.h>
#include <fmt/format.h>
#include <lockstep/error.h>

#include <set>

#include "base/console.h"
#include "base/text.h"
#include "engine/optim/copy_to_host.h"
#include "engine/torch_compat/storage.h"
#include "train/resume/model_state.h"
#include "train/resume/tensor_io.h"

namespace lockstep {
namespace {

using TorchOptimizer = std::shared_ptr<torch::optim::Optimizer>;

bool is_torch_optimizer(const Optimization& optimization) {
  return std::holds_alternative<TorchOptimizer>(optimization.optimizer);
}

/// The parameters that an optimizer was given. One of several has only those of its groups.
NamedParameters parameters_of(const Model& model, const Optimization& optimization,
                              bool one_of_several) {
  NamedParameters named = model.named_parameters();
  if (named.empty()) {
    throw UsageError("the module has no parameters",
                     "register its layers with register_module, and its own tensors with "
                     "register_parameter");
  }
  if (const auto* own = std::get_if<TorchOptimizer>(&optimization.optimizer)) {
    if (!*own || !optimization.groups.empty()) {
      throw UsageError("configure_optimizers returned a null torch optimizer, or one with groups",
                       "make the optimizer, and give it torch::optim::OptimizerParamGroups");
    }
    named = parameters_held_by(**own, named);
  } else if (one_of_several) {
    std::set<const void*> listed;
    for (const ParameterGroup& group : optimization.groups) {
      for (const at::Tensor& tensor : group.parameters) listed.insert(tensor.unsafeGetTensorImpl());
    }
    if (listed.empty()) {
      throw UsageError(
          "one of several optimizers has no parameter group",
          "say which parameters are its own, as in {Adam{}, {}, {{net->parameters()}}}");
    }
    std::erase_if(named, [&](const auto& entry) {
      return !listed.contains(entry.second.unsafeGetTensorImpl());
    });
  }
  std::erase_if(named, [](const auto& entry) { return entry.second.numel() == 0; });
  return named;
}

/// What the strategy asks for, or as much of it as the optimizers and the ranks allow.
Shards choose_shards(const StepPlan& plan, int ranks, const OptimizerConfig& config) {
  const Shards asked = plan.shards;
  const std::string name = strategy_that_shards(asked);
  if (config.is_manual && asked > Shards::kOptimizer) {
    throw UsageError("manual optimization cannot use --strategy " + name, "use zero1 or ddp");
  }
  if (asked == Shards::kNothing || ranks == 1) return Shards::kNothing;
  if (std::ranges::any_of(config.optimizers, is_torch_optimizer)) {
    console::warn("--strategy " + name + " shards nothing with a torch::optim optimizer; use " +
                  "lockstep's SGD, Adam or AdamW");
    return Shards::kNothing;
  }
  if (asked >= Shards::kGradients && plan.deterministic) {
    console::warn("--deterministic sums whole gradients, so --strategy " + name +
                  " does not shard those");
  }
  return asked;
}

}  // namespace

OptimizerSet::OptimizerSet(const StepParts& parts, const StepPlan& plan, ControlBlock::Sizes sizes,
                           std::optional<std::int64_t> planned_steps)
    : group_(parts.rank.group), model_(parts.model) {
  parts.phases.enter("configure_optimizers");
  const OptimizerConfig config = parts.model.configure_optimizers();
  is_manual_ = config.is_manual;

  const Shards shards = choose_shards(plan, group_.size(), config);
  is_sharded_ = shards != Shards::kNothing;
  const Blocks blocks = shards == Shards::kParameters ? model_.sharded_blocks() : Blocks{};
  if (shards == Shards::kParameters && blocks.wrappers.empty()) {
    console::warn(
        "the model has no lockstep::Sharded<M> blocks, so it is one block, which stays whole: fsdp "
        "then saves as much memory as zero2");
  }
  const Layout layout{.owner = is_sharded_ ? group_.rank() : 0,
                      .owners = is_sharded_ ? group_.size() : 1,
                      .shards_gradients = shards >= Shards::kGradients && !plan.deterministic,
                      .block_of = blocks.block_of,
                      .tolerates_overflow = plan.precision == Precision::kFloat16};

  std::set<const void*> taken;
  for (const Optimization& optimization : config.optimizers) {
    NamedParameters trainable;
    for (const auto& entry : parameters_of(model_, optimization, config.optimizers.size() > 1)) {
      if (taken.contains(entry.second.data_ptr())) {
        throw UsageError(entry.first + " belongs to two optimizers", "give it to one of them");
      }
      (entry.second.requires_grad() ? trainable : frozen_).push_back(entry);
    }
    if (trainable.empty()) {
      throw UsageError("all parameters are frozen",
                       "leave requires_grad on for those to be trained");
    }
    optimizers_.emplace_back(parts, plan, optimization, trainable, layout, sizes);
    schedulers_.emplace_back(optimization.schedules, planned_steps);
    for (const auto& entry : trainable) taken.insert(entry.second.data_ptr());
  }
  if (!blocks.wrappers.empty()) {
    shards_.emplace(blocks, optimizers_[0].parameters(), group_, parts.rank.collectives);
  }
  const NamedParameters all = model_.named_parameters();
  agreement_ = std::make_unique<WeightAgreement>(NamedTensors(all.begin(), all.end()), group_,
                                                 this->shards());
}

void OptimizerSet::make_model_whole() {
  if (!shards_) return;
  const FlatParameters& flat = optimizers_[0].parameters();
  for (const Bucket& bucket : flat.buckets()) {  // This is the peak of memory.
    if (flat.layout().shards_gradients) torch_compat::free_memory(bucket.owned_gradients);
  }
  shards_->make_whole();
}

void OptimizerSet::check_still_frozen() const {
  for (const auto& [name, tensor] : frozen_) {
    if (!tensor.requires_grad()) continue;
    throw Error(name + " was frozen when fit began, so it cannot be trained now",
                "to unfreeze it later, freeze it in on_fit_start and not before");
  }
}

void OptimizerSet::set_rates(const Position& position) {
  for (std::size_t i = 0; i < optimizers_.size(); ++i) {
    optimizers_[i].algorithm().set_rate_factor(
        schedulers_[i].factor(position.step, position.epoch));
  }
}

std::vector<double> OptimizerSet::learning_rates() const {
  std::vector<double> rates;
  for (const DistributedOptimizer& optimizer : optimizers_) {
    std::ranges::copy(optimizer.algorithm().learning_rates(), std::back_inserter(rates));
  }
  return rates;
}

void OptimizerSet::observe(
    const std::function<std::optional<double>(const std::string&)>& measured) {
  for (Scheduler& scheduler : schedulers_) scheduler.observe(measured);
}

void OptimizerSet::explain_schedules(std::optional<std::int64_t> before,
                                     std::optional<std::int64_t> now) const {
  for (const Scheduler& scheduler : schedulers_) {
    const CosineSchedule* const cosine = scheduler.cosine();
    if (cosine == nullptr || !now) continue;
    if (cosine->total_steps && *cosine->total_steps < *now) {
      console::warn(
          fmt::format("the cosine schedule has a fixed length, and stays at its final "
                      "rate from step {} of {}",
                      *cosine->total_steps, *now));
    } else if (!cosine->total_steps && before && *before != *now) {
      console::info(fmt::format(
          "the cosine schedule is laid over the run's new length of {} steps; it was {}", *now,
          *before));
    }
  }
}

void OptimizerSet::describe(FixedSettings& fixed) const {
  std::vector<std::string> kinds;
  std::vector<std::string> schedules;
  std::string options;
  for (std::size_t i = 0; i < optimizers_.size(); ++i) {
    kinds.push_back(optimizers_[i].algorithm().describe());
    options += optimizers_[i].algorithm().describe_options();
    schedules.push_back(schedulers_[i].describe());
  }
  fixed["the optimizer"] = (is_manual_ ? "manual: " : "") + join(kinds, "; ");
  if (!options.empty()) fixed["the optimizer (its options)"] = options;
  fixed["the schedule"] = join(schedules, "; ");
}

std::string OptimizerSet::prefix_of(std::size_t index) const {
  return is_manual_ ? fmt::format("{}/", index) : "";
}

void OptimizerSet::save(Snapshot& snapshot) {
  if (group_.rank() != 0 && !is_sharded_) return;
  NamedTensors gathered = state_of(model_);
  snapshot.model = gathered;
  if (shards_) shards_->fill_in(gathered);
  for (std::size_t i = 0; i < optimizers_.size(); ++i) {
    add_with_prefix(snapshot.optimizer, prefix_of(i), optimizers_[i].algorithm().save().tensors());
    add_with_prefix(snapshot.state, "schedule/" + prefix_of(i), schedulers_[i].save().tensors());
    if (const LossScaler* const scaler = optimizers_[i].scaler()) {
      add_with_prefix(snapshot.state, "scaler/" + prefix_of(i), scaler->save().tensors());
    }
  }
  if (!is_sharded_ || group_.rank() != 0) return;
  // What was gathered is a copy already, and too large to be copied once more.
  for (auto& [name, tensor] : snapshot.model) {
    tensor = gathered[name].is_same(tensor) ? copy_to_host(tensor) : gathered[name];
  }
  snapshot.has_own_weights = true;
}

void OptimizerSet::load(const Snapshot& snapshot) {
  NamedTensors for_all = snapshot.optimizer;
  if (is_sharded_) std::erase_if(for_all, [](const auto& entry) { return entry.second.dim() > 0; });
  for_all = broadcast_tensors(group_, "reading a checkpoint", for_all);
  const NamedTensors& optimizer = group_.rank() == 0 ? snapshot.optimizer : for_all;
  const c10::NoGradGuard no_grad;
  for (std::size_t i = 0; i < optimizers_.size(); ++i) {
    optimizers_[i].algorithm().load(State(with_prefix(optimizer, prefix_of(i))));
    schedulers_[i].load(State(with_prefix(snapshot.state, "schedule/" + prefix_of(i))));
    if (LossScaler* const scaler = optimizers_[i].scaler()) {
      scaler->load(State(with_prefix(snapshot.state, "scaler/" + prefix_of(i))));
    }
  }
}

}  // namespace lockstep
