#include "train/resume/fit_saver.h"

#include <lockstep/module.h>

#include "train/resume/program_state.h"

namespace lockstep {

FitSaver::FitSaver(detail::Context& context, Checkpointer& checkpoints, OptimizerSet& optimizers,
                   const RunRecord& record, Probes probes)
    : context_(context),
      checkpoints_(checkpoints),
      optimizers_(optimizers),
      record_(record),
      probes_(std::move(probes)) {}

void FitSaver::save_if_due(const Decision& decision, bool scheduled, std::optional<double> score) {
  const TrainerOptions& options = context_.options;
  checkpoints_.check();
  const bool routine = scheduled || decision.interruption || (score && options.save_top_k != 0);
  save(decision, decision.save || (routine && options.enable_checkpointing), score);
  const Seconds interval(60 * options.checkpoint_every_n_minutes);
  if (options.enable_checkpointing && interval > Seconds(0) && context_.group.rank() == 0 &&
      Clock::now() - last_save_ >= interval) {
    context_.requests.save({});  // One clock decides, and the control block tells the others.
  }
}

void FitSaver::save_as_requested() {
  Decision decision = context_.requests.agree(context_.group.link());
  decision.interruption = {};
  save(decision, decision.save && !context_.options.enable_checkpointing, std::nullopt);
}

void FitSaver::save(const Decision& decision, bool in_run, std::optional<double> score) {
  if (!in_run && decision.save_as.empty()) return;
  const auto began = Clock::now();
  const Snapshot snapshot = capture();
  for (const Path& directory : decision.save_as) checkpoints_.save_as(snapshot, directory);
  if (in_run) {
    checkpoints_.save(snapshot, score, decision.interruption.requeue);
    last_save_ = began;
  }
  context_.session.interruptions().note_duration(Clock::now() - began);
}

Snapshot FitSaver::capture() {
  Snapshot snapshot{.record = record_,
                    .state = hook_state_ ? *hook_state_ : save_hook_state(context_)};
  context_.enter("saving a checkpoint");
  snapshot.state.merge(save_epoch_state(context_, probes_.stream_place()));
  const auto pending = context_.group.link().gather(
      "saving a checkpoint", context_.requests.finish_is_pending() ? "stop" : "");
  checkpoints_.finish_writing();
  // An interrupted validation has compared them already, and has since restored rank 0's alone.
  if (!hook_state_) optimizers_.agreement().check();
  optimizers_.save(snapshot);
  if (context_.group.rank() != 0) return snapshot;

  snapshot.record.stop_pending = std::ranges::count(pending, "stop") > 0;
  snapshot.record.position = context_.position;
  snapshot.record.metrics = context_.scores.latest;
  snapshot.record.samples_per_second = probes_.samples_per_second();
  snapshot.state.merge(save_modes(*context_.module));
  return snapshot;
}

}  // namespace lockstep
