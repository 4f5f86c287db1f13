#include "train/fit_loop.h"

#include <fmt/format.h>
#include <lockstep/module.h>

#include "base/console.h"
#include "engine/data/upload.h"
#include "run/weights/safetensors.h"
#include "train/evaluation.h"
#include "train/fit_plan.h"
#include "train/metrics/profiler.h"
#include "train/metrics/throughput.h"
#include "train/resume/fit_saver.h"
#include "train/resume/model_state.h"
#include "train/resume/program_state.h"
#include "train/resume/tensor_io.h"
#include "train/step/training_step.h"
#include "train/training_schedule.h"

namespace lockstep {
namespace {

using detail::Context;
using Clock = std::chrono::steady_clock;
using Scope = Recorder::Scope;

/// A step leaves a validation and an epoch end due, and `settle` works them off. Both are in the
/// position, so a run can be saved between any two of these and pick up at the very same place.
class FitLoop {
 public:
  FitLoop(Context& context, const Sources& train, const Sources& validation, const Path& ckpt_path)
      : context_(context),
        position_(context.position),
        train_(check_fit_inputs(context, train, validation)),
        validation_(validation),
        checkpoints_(context),
        start_(checkpoints_.find_start(ckpt_path)),
        batching_(start_ ? resumed_batching(context.options, context.group.size(), start_->record)
                         : choose_batching(context.options, context.group.size())),
        validates_(has_batches(validation, context.options.limit_val_batches, batching_,
                               "limit-val-batches")),
        schedule_(context.options, batching_, size_of(train_), validates_) {
    if (!start_) start_from_rank_0(context);
    const auto planned_steps = start_ ? start_->record.planned_steps : schedule_.planned_steps();
    step_.emplace(context, batching_, most_slots(train_, batching_, context.group.size()),
                  planned_steps);
    record_ = describe_run(context, train, batching_, optimizers(), start_);
    record_.planned_steps = planned_steps;
    if (!ckpt_path.empty() && ckpt_path != "last") record_.started_from = ckpt_path;
    saver_.emplace(context, checkpoints_, optimizers(), record_,
                   FitSaver::Probes{[this] { return stream_place(); },
                                    [this] { return samples_per_second(); }});
    context.step = &*step_;
  }

  FitLoop(const FitLoop&) = delete;
  FitLoop& operator=(const FitLoop&) = delete;
  ~FitLoop() { context_.step = nullptr; }

  FitResult run() {
    begin();
    if (optimizers().shards() != nullptr) optimizers().shards()->divide();
    if (Profiler::wanted(context_.options)) profiler_.emplace(context_);
    if (position_.validation_due || position_.epoch_end_due) settle({});
    while (!schedule_.finished(position_)) settle(take_step());
    return finish();
  }

 private:
  void begin() {
    position_ = start_ ? start_->record.position : Position{};
    context_.scores = {};
    context_.requests.clear();
    context_.enter("start-up");
    context_.run.begin(position_, context_.seed, context_.settings);
    if (context_.options.enable_model_summary) console::info(summarize(*context_.module));
    if (start_) resume(*start_);

    context_.call(LOCKSTEP_HOOK(on_fit_start), 0);
    if (!start_ && validates_) run_sanity_check(context_, validation_, batching_);
    context_.recorder.set_scope(Scope::kTrainingEpoch);
    context_.call(LOCKSTEP_HOOK(on_train_start), 0);
    if (!start_) return;
    // The hooks rebuild what follows from the epoch. Whatever else they did was done before.
    if (position_.batches > 0) context_.call(LOCKSTEP_HOOK(on_train_epoch_start), position_.epoch);
    load(*start_);
    start_.reset();
  }

  void load(const Snapshot& start) {
    load_model_and_hook_state(context_, start);
    load_modes(*context_.module, start.state);
    load_epoch_state(context_, start.state);
    optimizers().load(start);
  }

  void resume(const Snapshot& start) {
    const auto where = fmt::format("step {} ({})", position_.step, start.directory.string());
    console::info(schedule_.finished(position_) ? "no step is left to take after " + where
                                                : "resuming from " + where);
    load(start);
    resumed_place_ = saved_stream_place(start.state, context_.group.rank());
    context_.publish(start.record.metrics, false);
    context_.scores.fresh.clear();
    if (start.record.stop_pending) context_.requests.finish_early();
    const auto last_step = optimizers().last_scheduled_step();
    if (last_step && last_step < schedule_.planned_steps()) {
      console::warn(
          fmt::format("the cosine schedule keeps the length that it had at the first start, "
                      "and stays at its final rate from step {}",
                      *last_step));
    }
  }

  void open_epoch() {
    context_.recorder.set_scope(Scope::kTrainingEpoch);
    if (position_.batches == 0) context_.call(LOCKSTEP_HOOK(on_train_epoch_start), position_.epoch);
    FeedOptions options = context_.feed_options(batching_);
    options.training_epoch = position_.epoch;
    options.shuffle = context_.options.shuffle;
    options.batch_limit = schedule_.batch_limit();
    options.consumed = position_.samples;
    options.stream_place = resumed_place_;
    feed_ = open_feed_on(context_.device, train_, options);
  }

  Decision take_step() {
    const auto began = Clock::now();
    context_.step_under_way = true;
    optimizers().set_rates(position_);
    if (!feed_) open_epoch();
    context_.recorder.set_scope(Scope::kTrainingStep);
    context_.recorder.set_step(position_.step + 1);
    StepOutcome outcome = step_->run(*feed_);

    position_ = schedule_.advance(position_, outcome.batches, outcome.samples, outcome.ends_epoch);
    position_.stop_requested = position_.stop_requested || outcome.decision.finish_early;
    context_.step_under_way = false;
    context_.took_a_step = true;
    context_.scores.fresh.clear();
    context_.run.set_position(position_);
    context_.run.note_step(outcome.samples, schedule_.planned_steps());
    context_.call(LOCKSTEP_HOOK(on_train_batch_end));
    context_.recorder.set_scope(Scope::kClosed);
    if (position_.step % context_.options.log_every_n_steps == 0) publish_step_metrics(true);

    if (context_.progress && outcome.loss) {
      context_.progress->update({position_.step, position_.epoch, schedule_.planned_steps(),
                                 schedule_.epoch_fraction(position_), outcome.samples,
                                 *outcome.loss});
    }
    const Seconds took = Clock::now() - began;
    throughput_.add_step(outcome.samples, took.count());
    context_.session.interruptions().note_duration(took);
    return std::move(outcome.decision);
  }

  void settle(Decision decision) {
    const bool ends_epoch = position_.epoch_end_due;
    const bool eventful = position_.validation_due || ends_epoch;
    const std::int64_t epoch = position_.epoch;
    std::optional<double> score;
    if (eventful && !decision.interruption) {
      publish_step_metrics(false);
      if (position_.validation_due) validate();
      if (!position_.validation_due) {
        if (ends_epoch) end_epoch();
        score = monitor();
        if (context_.progress)
          context_.progress->line(position_.step, epoch, context_.scores.fresh);
      }
      decision.add(context_.requests.agree(context_.group.link()));
      position_.stop_requested = position_.stop_requested || decision.finish_early;
    }
    saver_->save_if_due(decision, schedule_.checkpoint_due(position_), score);
    if (decision.interruption) stop(decision.interruption);
  }

  /// Every rank has its own part of a step's metrics until they are merged here.
  void publish_step_metrics(bool to_logger) {
    const MetricTable merged = context_.merged(context_.recorder.steps);
    const Metrics of_this_step = merged.values(position_.step);
    const Metrics fresh = context_.scores.fresh;
    context_.publish(merged.values(), false);
    context_.scores.fresh = fresh;
    context_.publish(of_this_step, to_logger);
  }

  /// False if it was interrupted. Its end hooks have then not undone what its start hook did, such
  /// as swapping in averaged weights, so the run is saved as it was before.
  bool validate() {
    const bool may_be_saved = position_.validation_due && context_.options.enable_checkpointing;
    Snapshot before;
    if (may_be_saved) {
      NamedTensors model = state_of(*context_.module);
      if (optimizers().shards() != nullptr) optimizers().shards()->leave_out(model);
      before = copy_model_and_hook_state(context_, std::move(model));
    }
    if (validates_ && !run_validation(context_, validation_, batching_)) {
      optimizers().agreement().check();
      assign_state(*context_.module, before.model);
      if (may_be_saved) saver_->freeze_hook_state(std::move(before.state));
      return false;
    }
    position_.validation_due = false;
    position_.validated_step = position_.step;
    return true;
  }

  void report_epoch() {
    Recorder& recorder = context_.recorder;
    const auto merged = [&] { return context_.merged(recorder.epoch.metrics).values(); };
    recorder.show_collected(recorder.epoch, context_.group);
    context_.scores.post(merged());  // So that the hook can build on what the steps logged.
    recorder.set_scope(Scope::kTrainingEpoch);
    context_.call(LOCKSTEP_HOOK(on_train_epoch_end));
    recorder.set_scope(Scope::kClosed);
    context_.publish(merged());
    recorder.hide_collected();
    recorder.epoch = {};
  }

  void end_epoch() {
    feed_.reset();
    resumed_place_ = {};
    report_epoch();
    position_.epoch += 1;
    position_.samples = position_.batches = 0;
    position_.epoch_end_due = false;
    context_.run.set_position(position_);
  }

  /// Lets plateaus and callbacks act on the new metrics, and returns the checkpoint's score.
  std::optional<double> monitor() {
    LatestMetrics& scores = context_.scores;
    scores.pending = context_.merged(context_.recorder.epoch.metrics).values();
    scores.awaiting_validation = validates_ && position_.validated_step < 0;
    optimizers().observe([&](const std::string& name) { return scores.monitored(name); });
    context_.call(LOCKSTEP_HOOK(on_monitor));
    const std::string name = checkpoints_.monitor();
    const bool is_optional = context_.options.monitor.empty();
    return is_optional && !scores.fresh.contains(name) ? std::nullopt : scores.monitored(name);
  }

  [[noreturn]] void stop(const Interruption& interruption) {
    const Path saved = checkpoints_.wait().last_checkpoint;
    publish_step_metrics(false);
    if (profiler_) profiler_->report();
    optimizers().make_model_whole();
    context_.run.end("stopped", weights_hash(), samples_per_second());
    const bool resumable = context_.options.enable_checkpointing;
    context_.session.stop(
        interruption, resumable && context_.took_a_step,
        fmt::format("stopped {} at step {}; {}", interruption.reason(), position_.step,
                    resumable ? fmt::format("saved {}, from which --run-dir {} resumes",
                                            saved.string(), context_.options.run_dir.string())
                              : "checkpointing is off, so nothing was saved"));
  }

  // The final checkpoint is already taken, so nothing here can affect a run that is later extended.
  FitResult finish() {
    if (feed_) resumed_place_ = feed_->place();
    feed_.reset();
    saver_->save_as_requested();
    context_.recorder.set_scope(Scope::kClosed);
    publish_step_metrics(true);
    const bool unvalidated = validates_ && position_.validated_step != position_.step;
    if (unvalidated && !validate())
      stop(context_.requests.agree(context_.group.link()).interruption);
    if (position_.batches > 0) report_epoch();
    if (context_.progress && (unvalidated || position_.batches > 0)) {
      context_.progress->line(position_.step, position_.last_step_epoch(), context_.scores.fresh);
    }
    checkpoints_.finish_writing();
    optimizers().agreement().check();
    optimizers().make_model_whole();
    context_.call(LOCKSTEP_HOOK(on_train_end));

    FitResult result = checkpoints_.wait();
    if (context_.run.writes()) {
      TensorFile model{to_host(state_of(*context_.module)), record_.metadata};
      model.metadata.emplace("format", "pt");
      check_finite_weights(model.tensors, trainable_names(*context_.module));
      write_safetensors(context_.run.path() / "model.safetensors", model,
                        [&] { context_.group.link().note_progress(); });
    }
    if (profiler_) profiler_->report();
    context_.run.end("finished", weights_hash(), samples_per_second());
    context_.group.link().barrier("the end of fit");  // So that every rank may read the files.
    if (context_.progress) context_.progress->clear();
    console::info(fmt::format("finished at step {}, {:.0f} samples a second", position_.step,
                              samples_per_second()));
    context_.call(LOCKSTEP_HOOK(on_fit_end));
    saver_->save_as_requested();
    result.metrics = context_.scores.latest;
    return result;
  }

  [[nodiscard]] OptimizerSet& optimizers() { return step_->optimizers(); }

  [[nodiscard]] std::optional<StreamPlace> stream_place() const {
    if (size_of(train_)) return std::nullopt;
    return feed_ ? feed_->place() : resumed_place_;
  }

  [[nodiscard]] std::string weights_hash() const {
    return context_.run.writes() ? weights_sha256(to_host(state_of(*context_.module))) : "";
  }

  [[nodiscard]] double samples_per_second() const {
    return throughput_.steps() > 0 ? throughput_.samples_per_second() : record_.samples_per_second;
  }

  Context& context_;
  Position& position_;
  Source& train_;
  const Sources& validation_;
  Checkpointer checkpoints_;
  std::optional<Snapshot> start_;
  Batching batching_;
  bool validates_;
  TrainingSchedule schedule_;
  std::optional<TrainingStep> step_;
  RunRecord record_;
  std::optional<FitSaver> saver_;
  StreamPlace resumed_place_;
  std::unique_ptr<Feed> feed_;
  Throughput throughput_;
  std::optional<Profiler> profiler_;
};

}  // namespace

FitResult run_fit(Context& context, const Sources& train, const Sources& validation,
                  const Path& ckpt_path) {
  context.run.next_fit();
  return FitLoop(context, train, validation, ckpt_path).run();
}

}  // namespace lockstep
