#include "train/step/optimizer_set.h"

#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>
#include <fmt/format.h>
#include <lockstep/error.h>

#include <set>

#include "base/console.h"
#include "base/text.h"
#include "engine/optim/copy_to_host.h"
#include "engine/torch_compat/storage.h"
#include "train/resume/model_state.h"
#include "train/resume/rank_agreement.h"
#include "train/resume/tensor_io.h"

namespace lockstep {
namespace {

constexpr const char* kLayout = "layout/";
constexpr const char* kAverageCount = "average/count";
/// In the optimizer's file: what training goes on with, where the model's file has averages.
constexpr const char* kUnaveraged = "unaveraged/";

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
Shards choose_shards(const StepPlan& plan, int ranks, const OptimizerConfig& config,
                     bool is_guest) {
  const Shards asked = plan.shards;
  const std::string name = strategy_that_shards(asked);
  if (config.is_manual && asked > (is_guest ? Shards::kNothing : Shards::kOptimizer)) {
    throw UsageError("manual optimization cannot use --strategy " + name,
                     is_guest ? "use ddp" : "use zero1 or ddp");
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

OptimizerConfig ask_for_optimizers(const StepParts& parts) {
  parts.phases.enter("configure_optimizers");
  return parts.model.configure_optimizers();
}

}  // namespace

OptimizerSet::OptimizerSet(const StepParts& parts, const StepPlan& plan, ControlBlock::Sizes sizes,
                           std::optional<std::int64_t> planned_steps)
    : parts_(parts),
      plan_(plan),
      sizes_(sizes),
      group_(parts.rank.group),
      model_(parts.model),
      config_(ask_for_optimizers(parts)),
      sharded_(choose_shards(plan, group_.size(), config_, model_.is_guest())),
      is_manual_(config_.is_manual),
      is_sharded_(sharded_ != Shards::kNothing) {
  lay_out();
  if (sharded_ == Shards::kParameters && !shards_) {
    console::warn(
        fmt::format("the model has no {}, so it is one block, which stays whole: fsdp then saves "
                    "as much memory "
                    "as zero2",
                    model_.is_guest() ? "blocks of a class that sharded_blocks names"
                                      : "lockstep::Sharded<M> blocks"));
  }
  for (const Optimization& one : config_.optimizers)
    schedulers_.emplace_back(one.schedules, planned_steps);
}

bool OptimizerSet::is_trained(const at::Tensor& tensor) const {
  return tensor.numel() > 0 &&
         (tensor.requires_grad() || trained_.contains(tensor.unsafeGetTensorImpl()));
}

void OptimizerSet::lay_out() {
  const Blocks blocks = sharded_ == Shards::kParameters ? model_.sharded_blocks() : Blocks{};
  const bool is_plain_guest = model_.is_guest() && !is_sharded_;
  const Layout layout{
      .owner = is_sharded_ ? group_.rank() : 0,
      .owners = is_sharded_ ? group_.size() : 1,
      .shards_gradients = sharded_ >= Shards::kGradients && !plan_.deterministic,
      .block_of = blocks.block_of,
      .tolerates_overflow = plan_.precision == Precision::kFloat16 || model_.is_guest(),
      .leaves_values = is_plain_guest,
      .keeps_gradients = is_plain_guest && plan_.keeps_gradients};
  listed_ = model_.named_parameters();
  frozen_.clear();
  if (!model_.is_guest()) {
    add_optimizers(layout);
  } else if (!is_manual_) {
    add_guest_optimizer(layout);
  }
  trained_.clear();
  for (DistributedOptimizer& optimizer : optimizers_) {
    for (const FlatParameter& parameter : optimizer.parameters().parameters()) {
      for (const at::Tensor& handle : parameter.handles)
        trained_.insert(handle.unsafeGetTensorImpl());
    }
  }
  if (!blocks.wrappers.empty()) {
    shards_.emplace(blocks, optimizers_[0].parameters(), group_, parts_.rank.collectives,
                    plan_.compresses_gradients && plan_.precision == Precision::kBfloat16);
  }
  agreement_ = std::make_unique<WeightAgreement>(NamedTensors(listed_.begin(), listed_.end()),
                                                 group_, shards());
  if (config_.averaging) {
    std::vector<FlatParameters*> flat;
    for (DistributedOptimizer& optimizer : optimizers_) flat.push_back(&optimizer.parameters());
    average_.emplace(*config_.averaging, flat, model_, group_);
  }
  ++layouts_;
}

void OptimizerSet::add_optimizers(const Layout& layout) {
  std::set<const void*> taken;
  for (const Optimization& optimization : config_.optimizers) {
    NamedParameters trainable;
    for (const auto& entry : parameters_of(model_, optimization, config_.optimizers.size() > 1)) {
      if (taken.contains(entry.second.data_ptr())) {
        throw UsageError(entry.first + " belongs to two optimizers", "give it to one of them");
      }
      is_trained(entry.second) ? trainable.push_back(entry) : frozen_.push_back(entry.second);
    }
    if (trainable.empty()) {
      throw UsageError("all parameters are frozen",
                       "leave requires_grad on for those to be trained");
    }
    optimizers_.emplace_back(parts_, plan_, &optimization, trainable, std::vector<at::Tensor>(),
                             layout, sizes_);
    for (const auto& entry : trainable) taken.insert(entry.second.data_ptr());
  }
}

void OptimizerSet::add_guest_optimizer(const Layout& layout) {
  const bool needs_buckets = is_sharded_ || plan_.deterministic;
  const std::set<const void*> sparse = model_.sparse_parameters();
  NamedParameters trainable;
  std::vector<at::Tensor> loose;
  std::set<const void*> seen;
  for (const auto& entry : listed_) {
    const at::Tensor& tensor = entry.second;
    if (!seen.insert(tensor.unsafeGetTensorImpl()).second) continue;
    const bool suits =
        needs_buckets || (suits_buckets(tensor) && tensor.device() == parts_.rank.device &&
                          !sparse.contains(tensor.unsafeGetTensorImpl()));
    if (suits && is_trained(tensor)) {
      trainable.push_back(entry);
      continue;
    }
    loose.push_back(tensor);
    if (suits) frozen_.push_back(tensor);
  }
  if (trainable.empty()) {  // The control block travels with a bucket.
    trainable.emplace_back(
        "", at::zeros({1}, at::TensorOptions(at::kFloat).device(parts_.rank.device)));
  }
  optimizers_.emplace_back(parts_, plan_, nullptr, trainable, std::move(loose), layout, sizes_);
}

void OptimizerSet::follow_model(bool relist, ControlBlock::Sizes sizes) {
  const auto is_same = [](const auto& one, const auto& other) {
    return one.first == other.first && one.second.is_same(other.second);
  };
  const bool is_stale =
      sizes.buffers != sizes_.buffers || sizes.slots != sizes_.slots ||
      std::ranges::any_of(frozen_, [&](const at::Tensor& one) { return is_trained(one); }) ||
      !std::ranges::all_of(optimizers_, [](auto& one) { return one.parameters().fits(); }) ||
      (relist && !std::ranges::equal(listed_, model_.named_parameters(), is_same));
  if (!is_stale) return;
  sizes_ = sizes;
  parts_.phases.enter("laying out the parameters");
  check_same_frozen(group_, model_);
  lay_out_again();
}

void OptimizerSet::lay_out_again() {
  const bool was_divided = shards_ && shards_->is_divided();
  if (was_divided) shards_->make_whole();
  std::vector<DistributedOptimizer::Legacy> legacies;
  for (DistributedOptimizer& optimizer : optimizers_) legacies.push_back(optimizer.bequeath());
  const std::int64_t averaged = average_ ? average_->count() : 0;
  const NamedTensors average = average_ ? average_->gather(true) : NamedTensors{};
  shards_.reset();
  optimizers_.clear();
  lay_out();
  if (average_) average_->assign(average, averaged);
  for (std::size_t i = 0; i < legacies.size(); ++i) optimizers_[i].inherit(std::move(legacies[i]));
  if (was_divided && shards_) shards_->divide();
  set_rates(parts_.position);
}

void OptimizerSet::make_model_whole() {
  if (!shards_) return;
  const FlatParameters& flat = optimizers_[0].parameters();
  for (const Bucket& bucket : flat.buckets()) {  // This is the peak of memory.
    if (flat.layout().shards_gradients) torch_compat::free_memory(bucket.owned_gradients);
  }
  shards_->make_whole();
}

void OptimizerSet::set_rates(const Position& position) {
  for (std::size_t i = 0; i < schedulers_.size(); ++i) {
    optimizers_[i].algorithm()->set_rate_factor(
        schedulers_[i].factor(position.step, position.epoch));
    if (const auto momentum = schedulers_[i].momentum(position.step))
      optimizers_[i].algorithm()->set_momentum(*momentum);
  }
}

void OptimizerSet::add_to_average(const Position& position) {
  if (average_) average_->add_if_due(position);
}

void OptimizerSet::warn_of_empty_average() const {
  if (average_ && average_->count() == 0)
    console::warn("the run ends before WeightAveraging's start, so its weights are not averaged");
}

void OptimizerSet::swap_average() {
  if (!average_) return;
  if (shards_) shards_->after_micro_batch();
  average_->swap();
}

std::vector<double> OptimizerSet::learning_rates() const {
  std::vector<double> rates;
  for (std::size_t i = 0; i < schedulers_.size(); ++i) {
    std::ranges::copy(optimizers_[i].algorithm()->learning_rates(), std::back_inserter(rates));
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
    const auto span = scheduler.span();
    if (!span || !now) continue;
    if (span->total_steps && *span->total_steps < *now) {
      console::warn(fmt::format(
          "the {} schedule has a fixed length, and stays at its final rate from step {} of {}",
          span->kind, *span->total_steps, *now));
    } else if (!span->total_steps && before && *before != *now) {
      console::info(
          fmt::format("the {} schedule is laid over the run's new length of {} steps; it was {}",
                      span->kind, *now, *before));
    }
  }
}

void OptimizerSet::describe(FixedSettings& fixed) const {
  if (model_.is_guest()) return;
  std::vector<std::string> kinds;
  std::vector<std::string> schedules;
  std::string options;
  for (std::size_t i = 0; i < optimizers_.size(); ++i) {
    kinds.push_back(optimizers_[i].algorithm()->describe());
    options += optimizers_[i].algorithm()->describe_options();
    schedules.push_back(schedulers_[i].describe());
  }
  fixed["the optimizer"] = (is_manual_ ? "manual: " : "") + join(kinds, "; ");
  if (!options.empty()) fixed["the optimizer (its options)"] = options;
  fixed["the schedule"] = join(schedules, "; ");
  fixed["the weight averaging"] = describe_averaging(config_.averaging);
}

std::string OptimizerSet::prefix_of(std::size_t index) const {
  return is_manual_ ? fmt::format("{}/", index) : "";
}

void OptimizerSet::save(Snapshot& snapshot) {
  if (group_.rank() != 0 && !is_sharded_) return;
  NamedTensors gathered = state_of(model_);
  snapshot.model = gathered;
  if (shards_) shards_->fill_in(gathered);
  std::vector<std::string> trained;
  for (const auto& [name, tensor] : listed_) {
    if (trained_.contains(tensor.unsafeGetTensorImpl())) trained.push_back(name);
  }
  State layout;
  layout.set("trained", join(trained, "\n"));
  add_with_prefix(snapshot.state, kLayout, layout.tensors());
  for (std::size_t i = 0; i < optimizers_.size(); ++i) {
    if (const Optimizer* const algorithm = optimizers_[i].algorithm()) {
      add_with_prefix(snapshot.optimizer, prefix_of(i), algorithm->save().tensors());
      add_with_prefix(snapshot.state, "schedule/" + prefix_of(i), schedulers_[i].save().tensors());
    }
    if (const LossScaler* const scaler = optimizers_[i].scaler()) {
      add_with_prefix(snapshot.state, "scaler/" + prefix_of(i), scaler->save().tensors());
    }
  }
  NamedTensors others = average_ ? average_->gather(group_.rank() == 0) : NamedTensors{};
  if (group_.rank() != 0) return;
  if (is_sharded_) {  // What was gathered is a copy already, and too large to be copied once more.
    for (auto& [name, tensor] : snapshot.model) {
      tensor = gathered[name].is_same(tensor) ? copy_to_host(tensor) : gathered[name];
    }
    snapshot.has_own_weights = true;
  }
  if (!average_ || average_->count() == 0) return;
  for (auto& [name, other] : others) {
    if (!average_->is_swapped()) std::swap(other, snapshot.model[name]);
    snapshot.optimizer[kUnaveraged + name] = other;
  }
  State count;
  count.set(kAverageCount, average_->count());
  add_with_prefix(snapshot.state, "", count.tensors());
}

void OptimizerSet::load_average(const Snapshot& snapshot) {
  const State state(snapshot.state);
  if (!average_ || !state.contains(kAverageCount)) return;
  average_->assign(snapshot.model, state.integer(kAverageCount));
  assign_state(state_of(model_), broadcast_tensors(group_, "reading a checkpoint",
                                                   with_prefix(snapshot.optimizer, kUnaveraged)));
}

// Where a parameter lies can change how its gradients round.
void OptimizerSet::lay_out_as(const std::vector<std::string>& trained) {
  const std::set names(trained.begin(), trained.end());
  const NamedParameters all = model_.named_parameters();
  std::set<const void*> wanted;
  for (const auto& [name, tensor] : all) {
    if (names.contains(name)) wanted.insert(tensor.unsafeGetTensorImpl());
  }
  if (std::exchange(trained_, wanted) != wanted) lay_out_again();
}

void OptimizerSet::load(const Snapshot& snapshot) {
  if (const State layout(with_prefix(snapshot.state, kLayout)); layout.contains("trained")) {
    lay_out_as(split(layout.text("trained"), '\n'));
  }
  NamedTensors for_all = model_.is_guest() ? NamedTensors{} : snapshot.optimizer;
  load_average(snapshot);
  std::erase_if(for_all, [&](const auto& entry) {
    return (is_sharded_ && entry.second.dim() > 0) || entry.first.starts_with(kUnaveraged);
  });
  for_all = broadcast_tensors(group_, "reading a checkpoint", for_all);
  const NamedTensors& optimizer = group_.rank() == 0 ? snapshot.optimizer : for_all;
  const c10::NoGradGuard no_grad;
  for (std::size_t i = 0; i < optimizers_.size(); ++i) {
    if (Optimizer* const algorithm = optimizers_[i].algorithm()) {
      algorithm->load(State(with_prefix(optimizer, prefix_of(i))));
      schedulers_[i].load(State(with_prefix(snapshot.state, "schedule/" + prefix_of(i))));
    }
    if (LossScaler* const scaler = optimizers_[i].scaler()) {
      scaler->load(State(with_prefix(snapshot.state, "scaler/" + prefix_of(i))));
    }
  }
}

}  // namespace lockstep
