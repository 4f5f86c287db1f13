#include <lockstep/error.h>
#include <lockstep/module.h>

#include <cmath>

#include "train/api/trainer_call.h"
#include "train/step/updates.h"

namespace lockstep {
namespace {

[[noreturn]] void missing(const std::string& function) {
  throw UsageError("the module has no " + function, "override it");
}

FitControls& manual_controls(const detail::TrainerCall& call, const char* name) {
  if (call.controls() == nullptr) refuse_manual_call(name);
  return *call.controls();
}

Recorder& recorder_for(const detail::TrainerCall& call, const std::string& name,
                       const LogOptions& options) {
  if (!options.prog_bar) call.hide_from_progress(name);
  return call.recorder();
}

}  // namespace

detail::TrainerCall& Hooks::running_call() const {
  if (running_call_ != nullptr) return *running_call_;
  throw Error("no Trainer is running this module or callback",
              "call log, collect and trainer() from its own steps and hooks");
}

Trainer& Hooks::trainer() const { return running_call().trainer(); }

void Hooks::log(const std::string& name, double value, const LogOptions& options) {
  recorder_for(running_call(), name, options).log(name, value, options);
}

void Hooks::log(const std::string& name, const at::Tensor& values, const LogOptions& options) {
  recorder_for(running_call(), name, options).log(name, values, options);
}

void Hooks::collect(const std::string& name, const at::Tensor& values) {
  running_call().recorder().collect(name, values);
}

at::Tensor Hooks::collected(const std::string& name, int dataloader_idx) const {
  return running_call().recorder().collected(name, dataloader_idx);
}

Module& Callback::module() const { return running_call().module(); }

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
  if (FitControls* const fit = running_call().controls()) fit->set_loss_weight(weight);
}

void Module::manual_backward(int optimizer, const torch::Tensor& loss, bool retain_graph) {
  manual_controls(running_call(), "manual_backward").manual_backward(optimizer, loss, retain_graph);
}

void Module::manual_step(int optimizer) {
  manual_controls(running_call(), "manual_step").manual_step(optimizer);
}

torch::Tensor Module::gather_batch(const torch::Tensor& rows) {
  return running_call().gather_batch(rows);
}

}  // namespace lockstep
