#include <ATen/CPUGeneratorImpl.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <lockstep/module.h>
#include <lockstep/trainer.h>

#include <cmath>

#include "base/json.h"
#include "engine/comm/node_tensors.h"
#include "run/directory/run_directory.h"
#include "train/api/trainer_call.h"
#include "train/resume/tensor_io.h"
#include "train/runtime/process_tuning.h"

namespace lockstep {
namespace {

using detail::TrainerCall;
using detail::TrainerState;

/// Data that is ready, in the shape of a DataModule.
class GivenData final : public DataModule {
 public:
  GivenData(Sources train, Sources other) : train_(std::move(train)), other_(std::move(other)) {}
  Sources train_dataloader() override { return train_; }
  Sources val_dataloader() override { return other_; }
  Sources test_dataloader() override { return other_; }
  Sources predict_dataloader() override { return other_; }

 private:
  Sources train_;
  Sources other_;
};

/// For the program's own collectives.
Group& group_in_step(const TrainerState& state) {
  if (state.call == nullptr || !state.call->has_failed()) return state.rank.group;
  throw Error("a collective was called after an exception, which the other ranks may not have had",
              "call none in teardown");
}

/// `result`, on the device of the tensor that this rank gave.
at::Tensor on_device_of(const at::Tensor& given, const at::Tensor& result) {
  return given.defined() && result.defined() ? result.to(given.device()) : result;
}

void check_root(const Group& group, int root) {
  if (root >= 0 && root < group.size()) return;
  throw Error(fmt::format("broadcast from rank {} of {}", root, group.size()),
              "give a rank from 0 to world_size() - 1");
}

FitControls* controls_of(const TrainerState& state) {
  return state.call == nullptr ? nullptr : state.call->controls();
}

FitControls& controls_during_fit(const TrainerState& state, const char* call) {
  if (FitControls* const fit = controls_of(state)) return *fit;
  throw Error(fmt::format("{} was called outside fit", call),
              "call it from a step or a hook; fit returns the path of its final checkpoint, and "
              "save_weights works at any time");
}

void record_values(Settings& settings, const Hyperparameters& values, bool shapes_training) {
  for (const auto& [name, value] : values) {
    const auto json = []<typename Value>(const Value& one) {
      if constexpr (std::same_as<Value, std::string>) {
        return json_line(one);
      } else {
        const std::string text = fmt::format("{}", one);
        return std::isfinite(static_cast<double>(one)) ? text : json_line(text);
      }
    };
    const auto [entry, added] = settings.try_emplace(name);
    if (!added && !entry->second.from_program) {
      throw UsageError("the hyperparameter '" + name + "' has the name of a Trainer option",
                       "rename it");
    }
    entry->second = {redact_json(name, std::visit(json, value)), shapes_training, true,
                     !added && entry->second.is_flag};
  }
}

}  // namespace

Trainer::Trainer(const TrainerOptions& options, const Flags& flags)
    : state_(std::make_unique<TrainerState>(set_up_trainer(options, flags))) {}

Trainer::~Trainer() {
  // With an exception under way, the runtime learns how the run ended, and closes them.
  if (std::uncaught_exceptions() == 0) state_->setup.run.close_loggers();
}

void Trainer::add_logger(std::shared_ptr<Logger> logger) {
  if (logger) state_->loggers.push_back(std::move(logger));
}

void Trainer::add_callback(std::shared_ptr<Callback> callback) {
  if (callback) state_->callbacks.push_back(std::move(callback));
}

void Trainer::save_hyperparameters(const Hyperparameters& values) {
  record_values(state_->setup.settings, values, true);
}

void Trainer::log_hyperparams(const Hyperparameters& values) {
  record_values(state_->setup.settings, values, false);
}

FitResult Trainer::fit(Module& module, DataModule& data, const Path& ckpt_path) {
  return TrainerCall(*this, *state_, module, data).fit(ckpt_path);
}

Metrics Trainer::validate(Module& module, DataModule& data, const Path& ckpt_path) {
  return TrainerCall(*this, *state_, module, data).measure(Stage::kValidate, ckpt_path);
}

Metrics Trainer::test(Module& module, DataModule& data, const Path& ckpt_path) {
  return TrainerCall(*this, *state_, module, data).measure(Stage::kTest, ckpt_path);
}

at::Tensor Trainer::predict(Module& module, DataModule& data, const Path& ckpt_path) {
  return TrainerCall(*this, *state_, module, data).predict(ckpt_path);
}

FitResult Trainer::fit(Module& module, const Sources& train, const Sources& validation,
                       const Path& ckpt_path) {
  GivenData given(train, validation);
  return fit(module, given, ckpt_path);
}

Metrics Trainer::validate(Module& module, const Sources& data, const Path& ckpt_path) {
  GivenData given({}, data);
  return validate(module, given, ckpt_path);
}

Metrics Trainer::test(Module& module, const Sources& data, const Path& ckpt_path) {
  GivenData given({}, data);
  return test(module, given, ckpt_path);
}

at::Tensor Trainer::predict(Module& module, const Sources& data, const Path& ckpt_path) {
  GivenData given({}, data);
  return predict(module, given, ckpt_path);
}

int Trainer::global_rank() const { return state_->rank.group.rank(); }
int Trainer::local_rank() const { return state_->rank.link().self().local_rank; }
int Trainer::world_size() const { return state_->rank.group.size(); }

at::Tensor Trainer::broadcast(const at::Tensor& tensor, int root) {
  check_root(group_in_step(*state_), root);
  const at::Tensor result = broadcast_tensors(group_in_step(*state_), "broadcast(tensor)",
                                              {{"tensor", tensor}}, root)["tensor"];
  return on_device_of(tensor, result);
}

std::string Trainer::broadcast(const std::string& text, int root) {
  check_root(group_in_step(*state_), root);
  return group_in_step(*state_).broadcast_bytes("broadcast(text)", text, root);
}

std::vector<at::Tensor> Trainer::all_gather(const at::Tensor& tensor) {
  std::vector<at::Tensor> all;
  for (NamedTensors& one :
       all_gather_tensors(group_in_step(*state_), "all_gather()", {{"tensor", tensor}})) {
    all.push_back(on_device_of(tensor, one["tensor"]));
  }
  return all;
}

void Trainer::barrier() { group_in_step(*state_).link().barrier("barrier()"); }

std::vector<at::Tensor> Trainer::load_once_per_node(
    const std::function<std::vector<at::Tensor>()>& load) {
  at::Generator random = at::detail::getDefaultCPUGenerator();
  auto tensors = share_in_node(group_in_step(*state_).link(), "load_once_per_node()", [&] {
    const at::Tensor before = random.get_state();
    std::vector<at::Tensor> loaded = load();
    for (at::Tensor& tensor : loaded) {
      if (!tensor.defined() || !tensor.is_cpu() || tensor.layout() != at::kStrided) {
        throw UsageError("load_once_per_node was given a tensor that is not dense and on the CPU",
                         "return only such tensors");
      }
      tensor = tensor.detach().contiguous();
    }
    const at::Tensor after = random.get_state();  // All ranks go on as if they had loaded.
    loaded.push_back(after.equal(before) ? after.narrow(0, 0, 0) : after);
    return loaded;
  });
  if (tensors.back().numel() > 0) random.set_state(tensors.back());
  tensors.pop_back();
  return_freed_memory();
  return tensors;
}

void Trainer::with_whole_parameters(const std::function<void()>& body) {
  FitControls* const fit = controls_of(*state_);
  fit == nullptr ? body() : fit->with_whole_parameters(body);
}

at::Device Trainer::device() const { return state_->rank.device; }
const TrainerOptions& Trainer::options() const { return state_->setup.options; }
std::int64_t Trainer::global_step() const { return state_->position.step; }
std::int64_t Trainer::current_epoch() const { return state_->position.epoch; }
const Metrics& Trainer::metrics() const { return state_->log.latest().latest; }

bool Trainer::sanity_checking() const {
  return state_->call != nullptr && state_->call->is_sanity_checking();
}

std::vector<double> Trainer::learning_rates() const {
  const FitControls* const fit = controls_of(*state_);
  return fit == nullptr ? std::vector<double>() : fit->learning_rates();
}

std::optional<double> Trainer::monitored(const std::string& name) const {
  return state_->log.latest().monitored(name);
}

void Trainer::request_stop() { controls_during_fit(*state_, "request_stop").request_stop(); }

void Trainer::cancel_stop() {
  if (FitControls* const fit = controls_of(*state_))
    fit->cancel_stop();  // Else nothing is stopped.
}

void Trainer::save_checkpoint(const Path& path) {
  controls_during_fit(*state_, "save_checkpoint").save_checkpoint(path);
}

}  // namespace lockstep
