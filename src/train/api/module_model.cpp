#include "train/api/module_model.h"

#include <c10/util/Type.h>
#include <fmt/format.h>
#include <lockstep/callbacks.h>
#include <lockstep/error.h>
#include <lockstep/module.h>

#include <array>
#include <set>

#include "base/text.h"
#include "run/terminal/progress.h"
#include "train/api/single_sample_norms.h"
#include "train/fit_controls.h"
#include "train/resume/model_state.h"
#include "train/resume/tensor_io.h"

namespace lockstep {
namespace {

constexpr const char* kCallbackPrefix = "callback/";

/// In the order of Hook.
constexpr std::array kHookFunctions = {&Hooks::on_fit_start,
                                       &Hooks::on_fit_end,
                                       &Hooks::on_train_start,
                                       &Hooks::on_train_end,
                                       &Hooks::on_train_epoch_start,
                                       &Hooks::on_train_epoch_end,
                                       &Hooks::on_train_batch_start,
                                       &Hooks::on_before_optimizer_step,
                                       &Hooks::on_train_batch_end,
                                       &Hooks::on_validation_epoch_start,
                                       &Hooks::on_validation_epoch_end,
                                       &Hooks::on_validation_end,
                                       &Hooks::on_test_epoch_start,
                                       &Hooks::on_test_epoch_end,
                                       &Hooks::on_test_end,
                                       &Hooks::on_monitor};

std::string early_stopping_type() { return c10::demangle(typeid(EarlyStopping).name()); }

/// "torch::nn::LinearImpl" as "Linear".
std::string short_type(const torch::nn::Module& module) {
  constexpr std::string_view kWrapper = "lockstep::Sharded<";
  std::string name =
      module.name().substr(module.name().starts_with(kWrapper) ? kWrapper.size() : 0);
  name = name.substr(0, name.find_first_of("<,"));
  if (const auto scope = name.rfind(':'); scope != std::string::npos) name.erase(0, scope + 1);
  if (name.ends_with("Impl")) name.resize(name.size() - 4);
  return name;
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the model.
void add_blocks(const torch::nn::Module& module, int block, Blocks& blocks) {
  for (const at::Tensor& tensor : module.parameters(/*recurse=*/false)) {
    const auto entry = blocks.block_of.try_emplace(tensor.unsafeGetTensorImpl(), block).first;
    if (entry->second != block) entry->second = kNoBlock;
  }
  for (const auto& child : module.children()) {
    auto* const wrapper = dynamic_cast<detail::ShardedBlock*>(child.get());
    auto& wrappers = blocks.wrappers;
    const auto index = static_cast<int>(std::ranges::find(wrappers, wrapper) - wrappers.begin());
    if (wrapper != nullptr && index == std::ssize(wrappers)) wrappers.push_back(wrapper);
    add_blocks(*child, wrapper == nullptr ? block : index, blocks);
  }
}

}  // namespace

ModuleModel::ModuleModel(Module& module, std::vector<std::shared_ptr<Callback>> callbacks)
    : module_(module), callbacks_(std::move(callbacks)) {
  std::map<std::string, int> seen;
  for (const auto& pointer : callbacks_) {
    Callback& callback = *pointer;
    const std::string type = c10::demangle(typeid(callback).name());
    hook_targets_.push_back(&callback);
    state_prefixes_.push_back(fmt::format("{}{}/{}/", kCallbackPrefix, type, seen[type]++));
  }
  hook_targets_.push_back(&module);
  state_prefixes_.emplace_back("module/");
}

ModuleModel::~ModuleModel() = default;

NamedParameters ModuleModel::named_parameters() const { return module_.named_parameters().pairs(); }
NamedParameters ModuleModel::named_buffers() const { return module_.named_buffers().pairs(); }

void ModuleModel::move_to(at::Device device) {
  NamedTensors state = state_of(*this);
  std::erase_if(state, [](const auto& entry) {
    return !entry.second.defined() || entry.second.numel() == 0;
  });
  if (std::ranges::all_of(state,
                          [&](const auto& entry) { return entry.second.device() == device; }))
    return;
  std::vector<std::pair<at::Tensor, at::Tensor>> tied;
  std::map<const void*, at::Tensor> first_at;
  for (const auto& [name, tensor] : state) {
    const auto [first, is_new] = first_at.try_emplace(tensor.data_ptr(), tensor);
    if (!is_new && tensor.is_set_to(first->second)) tied.emplace_back(tensor, first->second);
  }
  module_.to(device);
  for (const auto& [tensor, first] : tied) tensor.set_data(first.detach());
}

Modes ModuleModel::modes() const {
  Modes modes = {{"", module_.is_training()}};
  for (const auto& entry : module_.named_modules("", /*include_self=*/false)) {
    modes.emplace_back(entry.key(), entry.value()->is_training());
  }
  return modes;
}

void ModuleModel::set_modes(const Modes& modes) {
  const auto submodules = module_.named_modules("", /*include_self=*/false);
  for (const auto& [name, training] : modes) {
    if (name.empty()) module_.train(training);
    if (const auto* const found = submodules.find(name)) (*found)->train(training);
  }
}

std::vector<NormLayer> ModuleModel::norm_layers() const {
  std::vector<NormLayer> layers;
  for (const auto& entry : module_.named_modules("", /*include_self=*/false)) {
    const auto own = [](const auto& tensors, const char* name) {
      const at::Tensor* const found = tensors.find(name);
      return found == nullptr ? at::Tensor() : *found;
    };
    const auto buffers = entry.value()->named_buffers(/*recurse=*/false);
    layers.push_back({entry.key(), own(buffers, "running_mean"),
                      own(entry.value()->named_parameters(/*recurse=*/false), "weight"),
                      own(buffers, "num_batches_tracked")});
  }
  return layers;
}

bool ModuleModel::end_forced_eval() {
  return single_sample_norms_ && single_sample_norms_->end_forced_eval();
}

Blocks ModuleModel::sharded_blocks() const {
  Blocks blocks;
  add_blocks(module_, kNoBlock, blocks);
  return blocks;
}

std::string ModuleModel::summary() const {
  std::vector<LayerSummary> layers;
  std::set<const void*> counted;  // Tied weights count once.
  const auto add = [&](LayerSummary layer, const std::vector<at::Tensor>& parameters) {
    for (const at::Tensor& tensor : parameters) {
      if (!counted.insert(tensor.data_ptr()).second) continue;
      layer.parameters += tensor.numel();
      layer.trainable += tensor.requires_grad() ? tensor.numel() : 0;
    }
    layers.push_back(std::move(layer));
  };
  for (const auto& own : module_.named_parameters(/*recurse=*/false)) {
    add({own.key(), "Parameter"}, {own.value()});
  }
  for (const auto& child : module_.named_children()) {
    add({child.key(), short_type(*child.value())}, child.value()->parameters());
  }
  return format_model_summary(layers);
}

std::map<std::string, std::string> ModuleModel::metadata() const { return module_.metadata(); }

at::Tensor ModuleModel::training_step(MicroBatch& micro) {
  if (micro.size() > 1) return module_.training_step(batch_in(micro));
  if (!single_sample_norms_) single_sample_norms_ = std::make_unique<SingleSampleNorms>(module_);
  const SingleSampleNorms::Scope scope(*single_sample_norms_);
  return module_.training_step(batch_in(micro));
}

at::Tensor ModuleModel::evaluation_step(Stage stage, MicroBatch& micro, int source) {
  Batch& batch = batch_in(micro);
  batch.dataloader_idx = source;
  if (stage == Stage::kPredict) return module_.predict_step(batch);
  stage == Stage::kTest ? module_.test_step(batch) : module_.validation_step(batch);
  return {};
}

OptimizerConfig ModuleModel::configure_optimizers() {
  const std::vector<Optimization> manual = module_.configure_manual_optimizers();
  OptimizerConfig config{.optimizers = manual, .is_manual = !manual.empty()};
  if (manual.empty()) config.optimizers = {module_.configure_optimizers()};
  for (const auto& callback : callbacks_) {
    const auto* const averaging = dynamic_cast<const WeightAveraging*>(callback.get());
    if (averaging == nullptr) continue;
    if (config.averaging) throw UsageError("there are two WeightAveraging callbacks", "keep one");
    config.averaging = averaging->options();
  }
  return config;
}

void ModuleModel::call(Hook hook) {
  const auto function = kHookFunctions.at(static_cast<std::size_t>(hook));
  for (Hooks* const target : hook_targets_) (target->*function)();
}

NamedTensors ModuleModel::save_state() {
  NamedTensors all;
  for (std::size_t i = 0; i < hook_targets_.size(); ++i) {
    State state;
    hook_targets_[i]->on_save_checkpoint(state);
    add_with_prefix(all, state_prefixes_[i], state.tensors());
  }
  return all;
}

void ModuleModel::load_state(const NamedTensors& state) {
  for (std::size_t i = 0; i < hook_targets_.size(); ++i) {
    NamedTensors own = with_prefix(state, state_prefixes_[i]);
    if (!own.empty()) hook_targets_[i]->on_load_checkpoint(State(std::move(own)));
  }
  // A stop does not outlast the callback that asked for it.
  const std::string stopper = fmt::format("{}{}/0/", kCallbackPrefix, early_stopping_type());
  const State left(with_prefix(state, stopper));
  if (controls_ != nullptr && std::ranges::count(state_prefixes_, stopper) == 0 &&
      left.contains("stopped") && left.integer("stopped") != 0) {
    controls_->cancel_stop();
  }
}

std::vector<std::string> ModuleModel::missing_callbacks(const NamedTensors& state) const {
  std::set<std::string> types;
  for (const auto& entry : state) {
    const std::string& key = entry.first;
    const auto claims = [&](const std::string& prefix) { return key.starts_with(prefix); };
    if (claims(kCallbackPrefix) && std::ranges::none_of(state_prefixes_, claims)) {
      types.insert(split(key, '/').at(1));
    }
  }
  types.erase(early_stopping_type());  // It only limits the run's length.
  return {types.begin(), types.end()};
}

}  // namespace lockstep
