#include <ATen/CPUGeneratorImpl.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <lockstep/module.h>
#include <lockstep/trainer.h>

#include <cmath>

#include "engine/comm/node_tensors.h"
#include "engine/data/seeding.h"
#include "train/evaluation.h"
#include "train/fit_loop.h"
#include "train/resume/model_state.h"
#include "train/resume/program_state.h"
#include "train/resume/tensor_io.h"
#include "train/runtime/process_tuning.h"
#include "train/step/training_step.h"

namespace lockstep {
namespace {

using detail::Context;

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

/// Sets everything up for `stage`, runs `body` with the checkpoint to use, and tears down.
template <typename Body>
auto run_stage(Context& context, Module& module, DataModule& data, Stage stage, const char* call,
               const Path& ckpt_path, const Body& body) {
  const Context::Attachment attachment(context, module);
  context.enter("prepare_data", false);
  context.group.link().barrier(call);
  if (context.session.member().local_rank == 0) data.prepare_data();
  context.group.link().barrier("prepare_data");

  context.enter("setup");
  // Whatever was drawn so far, by one rank's prepare_data too, all ranks must make the same data.
  seed_global_generator({context.seed, kSeedSetup, static_cast<std::int64_t>(stage)});
  data.setup(stage);
  for (Hooks* const hooks : context.hook_targets) hooks->setup(stage);
  move_to(module, context.device);

  const Path from_flag = context.has_fitted ? Path() : context.options.ckpt_path;
  auto result = body(ckpt_path.empty() ? from_flag : ckpt_path);
  context.has_fitted = context.has_fitted || stage == Stage::kFit;
  // The ranks' last micro-batches differed, and what the program makes next must not.
  seed_global_generator({context.seed, kSeedAfterCall, ++context.calls_finished});
  context.enter("teardown");
  move_to(module, at::kCPU);
  for (Hooks* const hooks : context.hook_targets) hooks->teardown(stage);
  return result;
}

/// Runs `pass`, one of those in evaluation.h, on the checkpoint's weights or else on rank 0's.
template <typename Pass>
auto evaluate(Context& context, const Sources& data, const Path& ckpt_path, const Pass& pass) {
  if (data.all().empty()) {
    throw UsageError("there is no data to evaluate", "pass some, or return it from the DataModule");
  }
  check_same_on_all_ranks(context, "their model", describe_layout(*context.module));
  check_same_on_all_ranks(context, "their data", describe_sources(data));
  if (ckpt_path.empty()) {
    start_from_rank_0(context);
  } else {
    const Snapshot snapshot = Checkpointer(context).read_for_evaluation(ckpt_path);
    load_model_and_hook_state(context, snapshot);
    if (context.has_fitted) {  // Results are then logged at the fit's last step.
      context.settled = context.scores.latest;
    } else {
      context.position = snapshot.record.position;
      context.run.set_position(context.position);
    }
  }
  auto result = pass(context, data, choose_batching(context.options, context.group.size()));
  if (!result) {
    const Interruption interruption = context.requests.agree(context.group.link()).interruption;
    context.session.stop(interruption, context.took_a_step,
                         "stopped " + interruption.reason() + " during evaluation");
  }
  if constexpr (std::same_as<decltype(result), std::optional<Metrics>>) {
    if (context.progress) {
      context.progress->line(context.position.step, context.position.last_step_epoch(), *result);
    }
    context.run.refresh_summary();
  }
  return *std::move(result);
}

/// `result`, on the device of the tensor that this rank gave.
at::Tensor beside(const at::Tensor& given, const at::Tensor& result) {
  return given.defined() && result.defined() ? result.to(given.device()) : result;
}

void check_root(const Group& group, int root) {
  if (root >= 0 && root < group.size()) return;
  throw Error(fmt::format("broadcast from rank {} of {}", root, group.size()),
              "give a rank from 0 to world_size() - 1");
}

Requests& requests_during_fit(Context& context, const char* call) {
  if (context.step != nullptr) return context.requests;
  throw Error(fmt::format("{} was called outside fit", call),
              "call it from a step or a hook; fit returns the path of its final checkpoint, and "
              "save_weights works at any time");
}

void record_values(Settings& settings, const Hyperparameters& values, bool shapes_training) {
  for (const auto& [name, value] : values) {
    const auto json = []<typename Value>(const Value& one) {
      if constexpr (std::same_as<Value, std::string>) {
        return json_string(one);
      } else {
        const std::string text = fmt::format("{}", one);
        return std::isfinite(static_cast<double>(one)) ? text : json_string(text);
      }
    };
    const auto [entry, added] = settings.try_emplace(name);
    if (!added && !entry->second.from_program) {
      throw UsageError("the hyperparameter '" + name + "' has the name of a Trainer option",
                       "rename it");
    }
    entry->second = {std::visit(json, value), shapes_training, true,
                     !added && entry->second.is_flag};
  }
}

}  // namespace

Trainer::Trainer(const TrainerOptions& options, const Flags& flags)
    : context_(std::make_unique<Context>(*this, options, flags)) {}

Trainer::~Trainer() {
  // With an exception under way, the session learns how the run ended, and closes them.
  if (std::uncaught_exceptions() == 0) context_->run.close_loggers();
}

void Trainer::add_logger(std::shared_ptr<Logger> logger) {
  if (logger) context_->loggers.push_back(std::move(logger));
}

void Trainer::add_callback(std::shared_ptr<Callback> callback) {
  if (callback) context_->callbacks.push_back(std::move(callback));
}

void Trainer::save_hyperparameters(const Hyperparameters& values) {
  record_values(context_->settings, values, true);
}

void Trainer::log_hyperparams(const Hyperparameters& values) {
  record_values(context_->settings, values, false);
}

FitResult Trainer::fit(Module& module, DataModule& data, const Path& ckpt_path) {
  return run_stage(*context_, module, data, Stage::kFit, "fit()", ckpt_path,
                   [&](const Path& start) {
                     const Sources train = data.train_dataloader();
                     return run_fit(*context_, train, data.val_dataloader(), start);
                   });
}

Metrics Trainer::validate(Module& module, DataModule& data, const Path& ckpt_path) {
  return run_stage(*context_, module, data, Stage::kValidate, "validate()", ckpt_path,
                   [&](const Path& start) {
                     return evaluate(*context_, data.val_dataloader(), start, run_validation);
                   });
}

Metrics Trainer::test(Module& module, DataModule& data, const Path& ckpt_path) {
  return run_stage(*context_, module, data, Stage::kTest, "test()", ckpt_path,
                   [&](const Path& start) {
                     return evaluate(*context_, data.test_dataloader(), start, run_test);
                   });
}

at::Tensor Trainer::predict(Module& module, DataModule& data, const Path& ckpt_path) {
  return run_stage(*context_, module, data, Stage::kPredict, "predict()", ckpt_path,
                   [&](const Path& start) {
                     const Sources sources = data.predict_dataloader();
                     if (sources.all().size() > 1) {
                       throw UsageError("predict was given several sets", "call it once for each");
                     }
                     return evaluate(*context_, sources, start, run_prediction);
                   });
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

int Trainer::global_rank() const { return context_->group.rank(); }
int Trainer::local_rank() const { return context_->session.member().local_rank; }
int Trainer::world_size() const { return context_->group.size(); }

at::Tensor Trainer::broadcast(const at::Tensor& tensor, int root) {
  check_root(context_->group, root);
  const at::Tensor result =
      broadcast_tensors(context_->group, "broadcast(tensor)", {{"tensor", tensor}}, root)["tensor"];
  return beside(tensor, result);
}

std::string Trainer::broadcast(const std::string& text, int root) {
  check_root(context_->group, root);
  return context_->group.broadcast_bytes("broadcast(text)", text, root);
}

std::vector<at::Tensor> Trainer::all_gather(const at::Tensor& tensor) {
  std::vector<at::Tensor> all;
  for (NamedTensors& one :
       all_gather_tensors(context_->group, "all_gather()", {{"tensor", tensor}})) {
    all.push_back(beside(tensor, one["tensor"]));
  }
  return all;
}

void Trainer::barrier() { context_->group.link().barrier("barrier()"); }

std::vector<at::Tensor> Trainer::load_once_per_node(
    const std::function<std::vector<at::Tensor>()>& load) {
  at::Generator random = at::detail::getDefaultCPUGenerator();
  auto tensors = share_in_node(context_->group.link(), "load_once_per_node()", [&] {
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
  TrainingStep* const step = context_->step;
  ParameterShards* const shards = step == nullptr ? nullptr : step->optimizers().shards();
  if (shards == nullptr || !shards->is_divided()) return body();
  if (context_->collective_scheduler.in_round()) {
    throw Error("with_whole_parameters was called in a step", "call it in a hook");
  }
  context_->group.link().barrier("with_whole_parameters()");
  shards->make_whole();
  body();
  shards->divide();
}

at::Device Trainer::device() const { return context_->device; }
const TrainerOptions& Trainer::options() const { return context_->options; }
std::int64_t Trainer::global_step() const { return context_->position.step; }
std::int64_t Trainer::current_epoch() const { return context_->position.epoch; }
bool Trainer::sanity_checking() const { return context_->sanity_checking; }
const Metrics& Trainer::metrics() const { return context_->scores.latest; }

std::vector<double> Trainer::learning_rates() const {
  return context_->step == nullptr ? std::vector<double>()
                                   : context_->step->optimizers().learning_rates();
}

std::optional<double> Trainer::monitored(const std::string& name) const {
  return context_->scores.monitored(name);
}

void Trainer::request_stop() { requests_during_fit(*context_, "request_stop").finish_early(); }

void Trainer::save_checkpoint(const Path& path) {
  requests_during_fit(*context_, "save_checkpoint").save(path);
}

}  // namespace lockstep
