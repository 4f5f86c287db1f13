#include "train/resume/fit_saver.h"

#include "cluster/link/typed_collectives.h"
#include "train/resume/model_state.h"
#include "train/resume/save_pace.h"
#include "train/resume/tensor_io.h"
#include "train/step/optimizer_set.h"

namespace lockstep {
namespace {

NamedTensors copy_all_to_host(NamedTensors tensors) {
  for (auto& [name, tensor] : tensors) {
    if (name.starts_with(kGuestOptimizer)) continue;  // A validation leaves it alone.
    if (tensor.defined())
      tensor = tensor.detach().to(at::kCPU, /*non_blocking=*/false, /*copy=*/true);
  }
  return tensors;
}

double weight_bytes_of(const Model& model) {
  double bytes = 0;
  for (const auto& entry : model.named_parameters()) {
    bytes += static_cast<double>(entry.second.numel() * entry.second.element_size());
  }
  return bytes;
}

}  // namespace

FitSaver::FitSaver(const StepParts& parts, CheckpointPlan plan, Checkpointer& checkpoints,
                   OptimizerSet& optimizers, Requests& requests, Probes probes)
    : parts_(parts),
      plan_(std::move(plan)),
      checkpoints_(checkpoints),
      optimizers_(optimizers),
      requests_(requests),
      probes_(std::move(probes)),
      stall_(likely_cost_of_saving(weight_bytes_of(parts.model))) {}

void FitSaver::save_if_due(const Decision& decision, bool scheduled, std::optional<double> score) {
  checkpoints_.check();
  const bool routine =
      scheduled || decision.interruption || (score && plan_.retention.keep_best != 0);
  const bool is_asked_for = decision.save || (routine && plan_.enabled);
  save(decision, is_asked_for || decision.save_interim, score, !is_asked_for);
  if (plan_.enabled && parts_.rank.is_main()) watch_clock();
}

// One clock decides, and the control block tells the others.
void FitSaver::watch_clock() {
  const Seconds waited = Clock::now() - last_save_;
  if (!plan_.interval) {
    // The writing takes a processor from training, if that uses them all.
    const Seconds cost = stall_ + Seconds(checkpoints_.background_seconds());
    if (waited >= interval_for(cost)) requests_.save_interim();
  } else if (*plan_.interval > Seconds(0) && waited >= *plan_.interval) {
    requests_.save({});
  }
}

void FitSaver::save_as_requested() {
  Decision decision = requests_.agree(parts_.rank.link());
  decision.interruption = {};
  save(decision, decision.save && !plan_.enabled, std::nullopt);
}

bool FitSaver::undo_if_interrupted(const std::function<bool()>& validate) {
  const bool may_be_saved =
      parts_.position.validation_due && plan_.enabled && plan_.within_validation;
  NamedTensors model;
  NamedTensors state;
  if (may_be_saved) state = parts_.hooks.save_state();
  if (may_be_saved && parts_.rank.is_main()) {
    model = state_of(parts_.model);
    if (optimizers_.shards() != nullptr) optimizers_.shards()->leave_out(model);
    model = copy_all_to_host(std::move(model));
    state = copy_all_to_host(std::move(state));
  }
  // A guest leaves eval mode in a hook that an interrupted validation does not reach.
  const Modes modes = parts_.model.is_guest() ? parts_.model.modes() : Modes{};
  if (validate()) return true;
  if (!modes.empty()) parts_.model.set_modes(modes);
  optimizers_.agreement().check();
  assign_state(state_of(parts_.model), model);
  if (may_be_saved) state_before_validation_ = std::move(state);
  return false;
}

void FitSaver::save(const Decision& decision, bool in_run, std::optional<double> score,
                    bool is_interim) {
  if (!in_run && decision.save_as.empty()) return;
  const auto began = Clock::now();
  const Snapshot snapshot = capture();
  for (const std::string& directory : decision.save_as) checkpoints_.save_as(snapshot, directory);
  if (in_run) {
    checkpoints_.save(snapshot, score, decision.interruption.requeue, is_interim);
    last_save_ = began;
    stall_ = Clock::now() - began;
  }
  probes_.on_saved(Clock::now() - began);
}

Snapshot FitSaver::capture() {
  constexpr const char* kSaving = "saving a checkpoint";
  Snapshot snapshot{.state = state_before_validation_ ? *state_before_validation_
                                                      : parts_.hooks.save_state()};
  parts_.phases.enter(kSaving);
  snapshot.optimizer = with_prefix(snapshot.state, kGuestOptimizer);
  std::erase_if(snapshot.state,
                [](const auto& entry) { return entry.first.starts_with(kGuestOptimizer); });
  snapshot.state.merge(probes_.epoch_state());
  const std::vector<bool> want_to_stop =
      gather_values(parts_.rank.link(), kSaving, requests_.finish_is_pending());
  checkpoints_.finish_writing();
  // An interrupted validation has compared them already, and has since restored rank 0's alone.
  if (!state_before_validation_) optimizers_.agreement().check();
  optimizers_.save(snapshot);
  if (!parts_.rank.is_main()) return snapshot;

  snapshot.record = probes_.record();
  snapshot.record.stop_pending = std::count(want_to_stop.begin(), want_to_stop.end(), true) > 0;
  snapshot.state.merge(save_modes(parts_.model));
  return snapshot;
}

}  // namespace lockstep
