#include <lockstep/error.h>
#include <lockstep/module.h>

#include <cmath>

#include "options/strategy.h"
#include "train/step/training_step.h"

namespace lockstep {
namespace {

[[noreturn]] void missing(const std::string& function) {
  throw UsageError("the module has no " + function, "override it");
}

ManualSteps& manual_steps(const detail::Context& context, const std::string& call) {
  if (context.step != nullptr && context.step->manual() != nullptr) return *context.step->manual();
  throw UsageError(call + " was called, but no fit with manual optimization is under way",
                   "override configure_manual_optimizers, and call it in training_step");
}

Recorder& recorder_for(detail::Context& context, const std::string& name,
                       const LogOptions& options) {
  if (!options.prog_bar && context.progress) context.progress->hide(name);
  return context.recorder;
}

}  // namespace

detail::Context& Hooks::context() const {
  if (context_ != nullptr) return *context_;
  throw Error("no Trainer is running this module or callback",
              "call log, collect and trainer() from its own steps and hooks");
}

Trainer& Hooks::trainer() const { return context().trainer; }

void Hooks::log(const std::string& name, double value, const LogOptions& options) {
  recorder_for(context(), name, options).log(name, value, options);
}

void Hooks::log(const std::string& name, const at::Tensor& values, const LogOptions& options) {
  recorder_for(context(), name, options).log(name, values, options);
}

void Hooks::collect(const std::string& name, const at::Tensor& values) {
  context().recorder.collect(name, values);
}

at::Tensor Hooks::collected(const std::string& name, int dataloader_idx) const {
  return context().recorder.collected(name, dataloader_idx);
}

Module& Callback::module() const { return *context().module; }

torch::Tensor Module::training_step(const Batch& /*batch*/) { missing("training_step"); }
void Module::validation_step(const Batch& /*batch*/) { missing("validation_step"); }
void Module::test_step(const Batch& /*batch*/) { missing("test_step"); }
torch::Tensor Module::predict_step(const Batch& /*batch*/) { missing("predict_step"); }
Optimization Module::configure_optimizers() { missing("configure_optimizers"); }

void Module::set_loss_weight(double weight) {
  if (weight < 0 || !std::isfinite(weight)) {
    throw Error(c10::str("the loss's weight is ", weight), "give a finite weight of 0 or more");
  }
  // Elsewhere there is no gradient to weigh, and a step shared with validation may still call this.
  if (context().step != nullptr) context().step->loss_weight = weight;
}

void Module::manual_backward(int optimizer, const torch::Tensor& loss, bool retain_graph) {
  ManualSteps& steps = manual_steps(context(), "manual_backward");
  steps.backward(optimizer, loss, static_cast<float>(context().step->loss_weight), retain_graph);
}

void Module::manual_step(int optimizer) { manual_steps(context(), "manual_step").step(optimizer); }

torch::Tensor Module::gather_batch(const torch::Tensor& rows) {
  const TrainerOptions& options = context().options;
  if (options.deterministic && strategy_named(options.strategy).batch_is_a_nodes) {
    throw UsageError(
        "gather_batch cannot join a node's batch under --deterministic, whose micro-batches are "
        "independent",
        "leave --deterministic out");
  }
  return context().batch_gather ? (*context().batch_gather)(rows) : rows;
}

}  // namespace lockstep
