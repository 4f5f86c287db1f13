#include "train/fit_loop.h"

#include <fmt/format.h>

#include "base/console.h"
#include "run/directory/run_directory.h"
#include "run/terminal/progress.h"
#include "run/weights/safetensors.h"
#include "train/metrics/metric_log.h"
#include "train/metrics/profiler.h"
#include "train/metrics/throughput.h"
#include "train/resume/epoch_state.h"
#include "train/resume/fit_record.h"
#include "train/resume/fit_saver.h"
#include "train/resume/model_state.h"
#include "train/resume/rank_agreement.h"
#include "train/resume/tensor_io.h"
#include "train/running_fit.h"
#include "train/training_schedule.h"

namespace lockstep {
namespace {

/// A step leaves a validation and an epoch end due, and `run_due_work` works them off. Both are in
/// the position, so a run can be saved between any two of these and pick up at the very same place.
class FitLoop : private FitParts {
 public:
  FitLoop(const FitParts& parts, const FitPlan& plan, const FitInputs& inputs, FitStart& start)
      : FitParts(parts),
        plan_(plan),
        train_(check_fit_inputs(rank, model, plan, inputs)),
        validation_(inputs.validation),
        requests_(interruptions),
        checkpoints_(start.checkpoints),
        start_(start.snapshot),
        samples_(train_.size()),
        batching_(start_ ? resumed_batching(plan.batches, rank.group.size(), start_->record)
                         : choose_batching(plan.batches, rank.group.size())),
        validates_(evaluator.has_validation(validation_, batching_)),
        schedule_(read_schedule()),
        step_(make_step(inputs.initial_weights)),
        saver_(step_parts(), plan.checkpoints, checkpoints_, optimizers(), requests_,
               {.record = [this] { return record_now(); },
                .epoch_state = [this] { return save_epoch_state(rank.group, log, stream_place()); },
                .on_saved = [this](Seconds took) { interruptions.note_duration(took); }}),
        controls_(rank, model, position, step_, requests_),
        record_(describe_fit(rank, model, plan, inputs, batching_, optimizers())) {
    position = start_ ? start_->record.position : inputs.position;
    record_.planned_steps = planned_steps();
    record_.init_weights_sha256 = init_weights_sha256_;
    if (start_) continue_record(record_, *start_, rank, model, plan, inputs.initial_weights);
  }

  FitOutcome train() {
    const bool is_rewound = start_ && start_->kind == StartKind::kRewound;
    try {
      begin();
      Interruption interruption;
      if (position.validation_due || position.epoch_end_due) interruption = run_due_work({});
      while (!interruption && !finished()) {
        interruption = run_due_work(take_step());
      }
      // Only a save sets aside the checkpoints that a rewind has left behind.
      if (is_rewound && !interruption && throughput_.steps() == 0) saver_.save_if_due({}, true, {});
      if (!interruption) interruption = report_last_step();
      return interruption ? stop(interruption) : finish();
    } catch (...) {
      leave_model_whole();
      throw;
    }
  }

 private:
  using Scope = Recorder::Scope;

  [[nodiscard]] StepParts step_parts() const { return {rank, model, phases, hooks, position}; }
  [[nodiscard]] OptimizerSet& optimizers() { return step_.optimizers(); }

  [[nodiscard]] TrainingSchedule read_schedule() const {
    return {plan_.limits, batching_, samples_, validates_};
  }

  [[nodiscard]] bool finished() {
    schedule_ = read_schedule();
    return schedule_.finished(position);
  }

  /// A run whose limits are lifted keeps the length that it had.
  [[nodiscard]] std::optional<std::int64_t> planned_steps() const {
    const auto by_limits = schedule_.planned_steps();
    return by_limits || !start_ ? by_limits : start_->record.planned_steps;
  }

  TrainingStep make_step(const InitialWeights& weights) {
    phases.enter("start-up");
    if (!start_) init_weights_sha256_ = start_afresh(rank, model, weights);
    return {step_parts(), plan_.step, step_shape(), log.recorder(), requests_};
  }

  [[nodiscard]] TrainingStep::Shape step_shape() const {
    // A guest's loaders may be replaced by longer ones.
    const auto bound = model.is_guest() && samples_ ? batching_.global : samples_;
    return {batching_, most_slots(bound, batching_, rank.group.size()), planned_steps()};
  }

  void begin() {
    log.latest() = {};
    phases.enter("start-up");
    if (start_ && schedule_.reached_limit(position)) keep_settings_of(start_->record);
    run.begin({start_ ? start_->kind : StartKind::kFresh, position.step, schedule_.planned_steps()},
              rank.seed, record_.hparams);
    show_position();
    if (plan_.shows_summary) console::info(model.summary());
    if (const Retention& retention = plan_.checkpoints.retention; plan_.checkpoints.needs_monitor) {
      console::info(fmt::format("the best checkpoint is the one with the {} {}",
                                retention.higher_is_better ? "highest" : "lowest",
                                retention.monitor));
    }
    if (start_) resume(*start_);

    log.recorder().is_replaying = start_.has_value();
    hooks.call(Hook::kFitStart, 0);
    if (!start_ && validates_) evaluator.sanity_check(validation_, batching_);
    log.recorder().set_scope(Scope::kTrainingEpoch);
    hooks.call(Hook::kTrainStart, 0);
    if (start_) {
      // The hooks rebuild what follows from the epoch. Whatever else they did was done before.
      if (position.batches > 0) hooks.call(Hook::kTrainEpochStart, position.epoch);
      load(*start_);
      start_.reset();
      log.recorder().is_replaying = false;
    }
    if (optimizers().shards() != nullptr) optimizers().shards()->divide();
    if (plan_.profiling != Profiling::kNone) {
      profiler_.emplace(rank.group, phases, position, rank.device,
                        plan_.profiling == Profiling::kOperators);
    }
  }

  /// With no step left, an accepted change does not describe the weights.
  void keep_settings_of(const RunRecord& before) {
    for (auto& [name, setting] : record_.hparams) {
      const auto found = before.settings.find("--" + name);
      if (found != before.settings.end()) setting.json = found->second;
    }
  }

  void load(const Snapshot& start) {
    load_model(model, hooks, start);
    load_modes(model, start.state);
    load_epoch_state(rank.group.rank(), log.recorder(), start.state);
    optimizers().load(start);
  }

  void resume(const Snapshot& start) {
    log.publish(start.record.metrics, false);
    log.latest().fresh.clear();
    if (start.record.stop_pending) requests_.finish_early();
    model.is_guest() ? load_modes(model, start.state) : load(start);  // May lift an early stop.
    resumed_place_ = saved_stream_place(start.state, rank.group.rank());
    if (start.kind != StartKind::kForeign) checkpoints_.rank_again();

    const auto where = fmt::format("step {} ({})", position.step, start.directory.string());
    if (finished()) {
      record_.planned_steps = start.record.planned_steps;
      return console::info(fmt::format("no step is left to take after {}: {}", where,
                                       schedule_.explain_end(position)));
    }
    console::info("resuming from " + where);
    optimizers().explain_schedules(start.record.planned_steps, record_.planned_steps);
  }

  /// A guest may change it between epochs. A batch stays what it was.
  void follow_accumulation() {
    const std::int64_t wanted = plan_.batches.accumulate_grad_batches;
    if (!model.is_guest() || wanted == batching_.batches_per_step) return;
    batching_.global = batching_.global / batching_.batches_per_step * wanted;
    batching_.batches_per_step = wanted;
    record_batching(record_, batching_, train_);
    step_.reshape(step_shape());
  }

  void open_epoch() {
    log.recorder().set_scope(Scope::kTrainingEpoch);
    if (position.batches == 0) hooks.call(Hook::kTrainEpochStart, position.epoch);
    follow_accumulation();
    samples_ = train_.size();
    schedule_ = read_schedule();
    FeedOptions options = feed_options(rank, plan_.loaders, batching_);
    options.training_epoch = position.epoch;
    options.shuffle = plan_.shuffle;
    options.repeats_order = plan_.repeats_order;
    options.batch_limit = schedule_.batch_limit();
    options.consumed = position.samples;
    options.stream_place = resumed_place_;
    feed_ = train_.open(options);
  }

  Decision take_step() {
    const auto began = std::chrono::steady_clock::now();
    phases.set_step_under_way(true);
    optimizers().set_rates(position);
    if (!feed_) open_epoch();
    log.recorder().set_scope(Scope::kTrainingStep);
    log.recorder().set_step(position.step + 1);
    StepOutcome outcome = step_.run(*feed_);

    phases.set_step_under_way(false);
    if (outcome.samples == 0) {
      position.epoch_end_due = true;
      return {};
    }
    const Consumed used = feed_->consumed().value_or(Consumed{outcome.samples, outcome.batches});
    position = schedule_.advance(position, used.batches, used.samples, outcome.ends_epoch);
    position.stop_requested = position.stop_requested || outcome.decision.finish_early;
    log.latest().fresh.clear();
    show_position();
    run.note_step(outcome.samples, schedule_.planned_steps());
    hooks.call(Hook::kTrainBatchEnd);
    log.recorder().set_scope(Scope::kClosed);
    optimizers().add_to_average(position);
    if (logs_this_step()) log.publish_step(position.step, true);

    if (progress != nullptr && outcome.loss) {
      progress->update({position.step, position.epoch, schedule_.planned_steps(),
                        schedule_.epoch_fraction(position), outcome.samples, *outcome.loss});
    }
    const Seconds took = std::chrono::steady_clock::now() - began;
    throughput_.add_step(outcome.samples, took.count());
    interruptions.note_duration(took);
    return std::move(outcome.decision);
  }

  [[nodiscard]] bool logs_this_step() const {
    constexpr std::int64_t kShortRun = 200;
    return position.step % plan_.log_every_n_steps == 0 ||
           (plan_.logs_short_runs_whole &&
            schedule_.planned_steps().value_or(kShortRun) < kShortRun);
  }

  /// Validates, ends the epoch and saves, as each is due. Returns why to stop, if the run must.
  Interruption run_due_work(Decision decision) {
    const bool ends_epoch = position.epoch_end_due;
    const std::int64_t epoch = position.epoch;
    std::optional<double> score;
    if ((position.validation_due || ends_epoch) && !decision.interruption) {
      log.publish_step(position.step, false);
      if (!position.validation_due || validate()) {
        if (ends_epoch) end_epoch();
        score = monitor();
        if (progress != nullptr) progress->line(position.step, epoch, log.latest().fresh);
      }
      decision.add(requests_.agree(rank.link()));
      position.stop_requested = position.stop_requested || decision.finish_early;
    }
    const bool is_final = finished() && plan_.checkpoints.at_end;
    saver_.save_if_due(decision, is_final || schedule_.checkpoint_due(position), score);
    return decision.interruption;
  }

  /// False if it was interrupted.
  bool validate() {
    const auto pass = [&] {
      if (!validates_) return true;
      optimizers().swap_average();
      const bool is_whole = evaluator.validate(validation_, batching_).has_value();
      optimizers().swap_average();
      return is_whole;
    };
    if (!saver_.undo_if_interrupted(pass)) return false;
    position.validation_due = false;
    position.validated_step = position.step;
    return true;
  }

  void report_epoch() {
    log.publish_epoch([&] { hooks.call(Hook::kTrainEpochEnd); });
  }

  void end_epoch() {
    feed_.reset();
    resumed_place_ = {};
    report_epoch();
    position.epoch += 1;
    position.samples = position.batches = 0;
    position.epoch_end_due = false;
    show_position();
  }

  /// Lets plateaus and callbacks act on the new metrics, and returns the checkpoint's score.
  std::optional<double> monitor() {
    LatestMetrics& scores = log.latest();
    scores.pending = log.merged(log.recorder().epoch.metrics).values();
    scores.awaiting_validation = validates_ && position.validated_step < 0;
    optimizers().observe([&](const std::string& name) { return scores.monitored(name); });
    hooks.call(Hook::kMonitor);
    const std::string& name = plan_.checkpoints.retention.monitor;
    const bool is_there = plan_.checkpoints.needs_monitor || scores.fresh.contains(name);
    return is_there ? scores.monitored(name) : std::nullopt;
  }

  // The final checkpoint is already taken, so nothing here can affect a run that is later extended.
  Interruption report_last_step() {
    if (feed_) resumed_place_ = feed_->place();
    feed_.reset();
    saver_.save_as_requested();
    log.recorder().set_scope(Scope::kClosed);
    log.publish_step(position.step, throughput_.steps() == 0 || !logs_this_step());
    const bool unvalidated =
        validates_ && !model.is_guest() && position.validated_step != position.step;
    if (unvalidated && !validate()) return requests_.agree(rank.link()).interruption;
    if (position.batches > 0) report_epoch();
    if (progress != nullptr && (unvalidated || position.batches > 0)) {
      progress->line(position.step, position.last_step_epoch(), log.latest().fresh);
    }
    return {};
  }

  FitOutcome stop(const Interruption& interruption) {
    const CheckpointPaths saved = checkpoints_.wait();
    log.publish_step(position.step, false);
    optimizers().swap_average();
    optimizers().make_model_whole();
    end_run("stopped");
    return {interruption, throughput_.steps() > 0, saved.best, saved.last};
  }

  FitOutcome finish() {
    checkpoints_.finish_writing();
    optimizers().agreement().check();
    optimizers().warn_of_empty_average();
    optimizers().swap_average();
    optimizers().make_model_whole();
    hooks.call(Hook::kTrainEnd);

    const CheckpointPaths saved = checkpoints_.wait();
    if (run.writes()) {
      TensorFile file{to_host(state_of(model)), record_.metadata};
      file.metadata.emplace("format", "pt");
      check_finite_weights(file.tensors, trainable_names(model));
      run.write_model(file, [&] { rank.link().note_progress(); });
    }
    end_run("finished");
    rank.link().barrier("the end of fit");  // So that every rank may read the files.
    if (progress != nullptr) progress->clear();
    run.show_setbacks();
    console::info(fmt::format("finished at step {}, {:.0f} samples a second", position.step,
                              samples_per_second()));
    hooks.call(Hook::kFitEnd);
    saver_.save_as_requested();
    return {{}, throughput_.steps() > 0, saved.best, saved.last};
  }

  void end_run(const char* status) {
    if (profiler_) profiler_->report(run.writes() ? run.path() : Path(), progress);
    run.end(status, run.writes() ? weights_sha256(to_host(state_of(model))) : "",
            samples_per_second());
  }

  /// For a program that catches the exception. It takes all ranks, which may not all have one.
  void leave_model_whole() {
    rank.collectives.abandon_round();
    ParameterShards* const shards = optimizers().shards();
    if (shards == nullptr || !shards->is_divided()) return;
    const std::string fit =
        fmt::format("failed fit {} in {}", run.fits_begun(), run.path().string());
    if (all_ranks_come(rank.group, fit)) optimizers().make_model_whole();
  }

  void show_position() {
    run.set_position(position.step, position.epoch, position.last_step_epoch());
  }

  [[nodiscard]] std::optional<StreamPlace> stream_place() const {
    if (samples_) return std::nullopt;
    return feed_ ? feed_->place() : resumed_place_;
  }

  [[nodiscard]] RunRecord record_now() const {
    RunRecord now = record_;
    now.position = position;
    now.metrics = log.latest().latest;
    now.samples_per_second = samples_per_second();
    return now;
  }

  [[nodiscard]] double samples_per_second() const {
    return throughput_.steps() > 0 ? throughput_.samples_per_second() : record_.samples_per_second;
  }

  const FitPlan& plan_;
  DataSource& train_;
  const DataSources& validation_;
  Requests requests_;
  Checkpointer& checkpoints_;
  std::optional<Snapshot>& start_;
  std::optional<std::int64_t> samples_;  // As of the epoch's start.
  Batching batching_;
  bool validates_;
  TrainingSchedule schedule_;
  std::string init_weights_sha256_;
  TrainingStep step_;
  FitSaver saver_;
  RunningFit controls_;
  RunRecord record_;
  StreamPlace resumed_place_;
  std::unique_ptr<Feed> feed_;
  Throughput throughput_;
  std::optional<Profiler> profiler_;
};

RunDirectory& with_next_fit(RunDirectory& run) {
  run.next_fit();
  return run;
}

}  // namespace

FitStart::FitStart(const FitParts& parts, const Retention& retention, const Path& ckpt_path)
    : checkpoints(parts.rank, parts.model, parts.phases, with_next_fit(parts.run), retention),
      snapshot(checkpoints.find_start(ckpt_path)) {}

FitOutcome run_fit(const FitParts& parts, const FitPlan& plan, const FitInputs& inputs,
                   FitStart& start) {
  return FitLoop(parts, plan, inputs, start).train();
}

FitOutcome run_fit(const FitParts& parts, const FitPlan& plan, const FitInputs& inputs) {
  FitStart start(parts, plan.checkpoints.retention, inputs.ckpt_path);
  return run_fit(parts, plan, inputs, start);
}

}  // namespace lockstep
