#include "train/api/trainer_call.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <lockstep/module.h>

#include <array>

#include "base/console.h"
#include "engine/data/read_error.h"
#include "run/directory/run_directory.h"
#include "run/loggers/tracking_setup.h"
#include "train/api/resolve.h"
#include "train/api/source_data.h"
#include "train/api/stopping.h"
#include "train/api/weights_file.h"
#include "train/fit_loop.h"
#include "train/resume/checkpointer.h"
#include "train/resume/fit_record.h"
#include "train/resume/model_state.h"
#include "train/resume/rank_agreement.h"
#include "train/resume/resume_check.h"

namespace lockstep::detail {
TrainerCall::TrainerCall(Trainer& trainer, TrainerState& state, Module& module, DataModule& data)
    : trainer_(trainer),
      state_(state),
      options_(state.setup.options),
      data_(data),
      model_(module, state.callbacks),
      hooks_(state.rank, model_, state.phases, state.position),
      evaluator_(state.rank, model_,
                 resolve_evaluation(options_, state.setup.runtime.cpus().cpus,
                                    !state.rank.device.is_cpu()),
                 state.phases, hooks_, state.log, state.setup.runtime.interruptions(), progress()) {
  if (state.call != nullptr) {
    throw Error("the Trainer was started from one of its own hooks",
                "call fit, validate, test and predict one after another");
  }
  state.setup.run.configure(
      tracking_setup(state.setup.runtime, options_, state.setup.settings, state.loggers));
  if (strategy_named(options_.strategy).batch_is_a_nodes && state.rank.group.size() > 1) {
    batch_gather_.emplace(state.rank.group, state.collectives, state.rank.device);
  }
  state.call = this;
  for (Hooks* const target : model_.hook_targets()) target->running_call_ = this;
}

TrainerCall::~TrainerCall() {
  state_.phases.leave();
  for (Hooks* const target : model_.hook_targets()) target->running_call_ = nullptr;
  state_.call = nullptr;
  state_.collectives.abandon_round();
  state_.log.end_call();
  if (state_.progress) state_.progress->clear();
}

ProgressBar* TrainerCall::progress() const { return state_.progress ? &*state_.progress : nullptr; }

void TrainerCall::set_up(Stage stage) {
  constexpr std::array kCalls = {"fit()", "validate()", "test()", "predict()"};
  const Rank& rank = state_.rank;
  state_.phases.enter("prepare_data", false);
  rank.link().barrier(kCalls.at(static_cast<std::size_t>(stage)));
  if (rank.link().self().local_rank == 0) data_.prepare_data();
  rank.link().barrier("prepare_data");

  state_.phases.enter("setup");
  // Whatever was drawn so far, by one rank's prepare_data too, all ranks must make the same data.
  rank.generators.seed({rank.seed, kSeedSetup, static_cast<std::int64_t>(stage)});
  data_.setup(stage);
  for (Hooks* const target : model_.hook_targets()) target->setup(stage);
}

void TrainerCall::tear_down(Stage stage) {
  model_.move_to(at::kCPU);
  for (Hooks* const target : model_.hook_targets()) target->teardown(stage);
}

void TrainerCall::run_stage(Stage stage, const Path& ckpt_path,
                            const std::function<void(const Path&)>& body) {
  TrainerState::History& history = state_.history;
  const auto tear_down_and_rethrow = [&] {
    try {
      tear_down(stage);
    } catch (...) {  // The first cause must stay the one that is reported.
      console::record("teardown failed too: " + current_exception_text());
    }
    throw;
  };
  set_up(stage);
  try {
    model_.move_to(state_.rank.device);
    body(ckpt_path.empty() && !history.has_fitted ? options_.ckpt_path : ckpt_path);
  } catch (const Stopped&) {
    tear_down_and_rethrow();
  } catch (...) {
    has_failed_ = true;
    tear_down_and_rethrow();
  }
  history.has_fitted = history.has_fitted || stage == Stage::kFit;
  // The ranks' last micro-batches differed, and what the program makes next must not.
  state_.rank.generators.seed({state_.rank.seed, kSeedAfterCall, ++history.calls});
  state_.phases.enter("teardown");
  tear_down(stage);
}

InitialWeights TrainerCall::initial_weights() {
  TrainerState::History& history = state_.history;
  if (history.has_fitted || !state_.setup.init_weights_given) return {};
  const auto load = [this, &history] {
    if (history.calls == 0) {
      history.init_weights_sha256 = load_initial_weights(state_of(model_), options_);
    }
    return history.init_weights_sha256;
  };
  return {.path = options_.init_weights,
          .earlier_path = state_.setup.earlier_init_weights,
          .load = load,
          .hash = [this] { return hash_of_weights_in(options_.init_weights); }};
}

FitResult TrainerCall::fit(const Path& ckpt_path) {
  Runtime& runtime = state_.setup.runtime;
  FitResult result;
  run_stage(Stage::kFit, ckpt_path, [&](const Path& start) {
    const FitInputs inputs{.train = data_sources_of(data_.train_dataloader(), runtime.device()),
                           .validation = data_sources_of(data_.val_dataloader(), runtime.device()),
                           .ckpt_path = start,
                           .initial_weights = initial_weights(),
                           .settings = state_.setup.settings,
                           .set_in_code = state_.setup.set_in_code};
    const FitOutcome outcome =
        run_fit({state_.rank, model_, state_.position, state_.phases, hooks_, state_.log,
                 evaluator_, state_.setup.run, runtime.interruptions(), progress()},
                resolve_fit(options_, runtime.cpus().cpus, !runtime.device().is_cpu()), inputs);
    state_.history.took_a_step = state_.history.took_a_step || outcome.took_a_step;
    result = {state_.log.latest().latest, outcome.best_checkpoint, outcome.last_checkpoint};
    if (!outcome.interruption) return;
    stop_fit(runtime, options_, outcome, state_.position.step, state_.history.took_a_step);
  });
  return result;
}

DataSources TrainerCall::begin_evaluation(const Sources& sources, const Path& ckpt_path) {
  const Rank& rank = state_.rank;
  DataSources data = data_sources_of(sources, rank.device);
  if (data.empty()) {
    throw UsageError("there is no data to evaluate", "pass some, or return it from the DataModule");
  }
  check_same_on_all_ranks(rank.group, "their model", describe_layout(model_));
  check_same_on_all_ranks(rank.group, "their data", describe_sources(data));
  if (ckpt_path.empty()) {
    state_.phases.enter("start-up");
    (void)start_afresh(rank, model_, initial_weights());
    return data;
  }
  RunDirectory& run = state_.setup.run;
  const Snapshot snapshot =
      Checkpointer(rank, model_, state_.phases, run, resolve_checkpoints(options_).retention)
          .read_for_evaluation(ckpt_path);
  load_model(model_, hooks_, snapshot);
  if (state_.history.has_fitted) {  // Results are then logged at the fit's last step.
    state_.log.keep_published();
  } else {
    const Position& position = state_.position = snapshot.record.position;
    run.set_position(position.step, position.epoch, position.last_step_epoch());
  }
  return data;
}

Batching TrainerCall::evaluation_batching() const {
  return choose_batching(resolve_batches(options_), state_.rank.group.size());
}

Metrics TrainerCall::measure(Stage stage, const Path& ckpt_path) {
  const bool is_test = stage == Stage::kTest;
  Metrics metrics;
  run_stage(stage, ckpt_path, [&](const Path& start) {
    const DataSources data =
        begin_evaluation(is_test ? data_.test_dataloader() : data_.val_dataloader(), start);
    const auto found = is_test ? evaluator_.test(data, evaluation_batching())
                               : evaluator_.validate(data, evaluation_batching());
    if (!found) stop_evaluation(state_.setup.runtime, state_.history.took_a_step);
    metrics = *found;
    const Position& position = state_.position;
    if (state_.progress) state_.progress->line(position.step, position.last_step_epoch(), metrics);
    state_.setup.run.refresh_summary();
  });
  return metrics;
}

at::Tensor TrainerCall::predict(const Path& ckpt_path) {
  at::Tensor rows;
  run_stage(Stage::kPredict, ckpt_path, [&](const Path& start) {
    const Sources sources = data_.predict_dataloader();
    if (sources.all().size() > 1) {
      throw UsageError("predict was given several sets", "call it once for each");
    }
    const DataSources data = begin_evaluation(sources, start);
    const auto found = evaluator_.predict(data, evaluation_batching());
    if (!found) stop_evaluation(state_.setup.runtime, state_.history.took_a_step);
    rows = *found;
  });
  return rows;
}

void TrainerCall::hide_from_progress(const std::string& metric) const {
  if (state_.progress) state_.progress->hide(metric);
}

void TrainerCall::log_media(const std::string& name, bool is_image,
                            const std::function<std::string()>& encode) {
  RunDirectory& run = state_.setup.run;
  if (!run.writes() || is_sanity_checking() || recorder().is_replaying) return;
  const std::int64_t step = recorder().step_or(state_.position.step);
  const auto latest = media_steps_.try_emplace({name, is_image}, -1).first;
  if (std::exchange(latest->second, step) == step) return;
  run.record({.name = name, .step = step, .is_image = is_image}, encode());
}

at::Tensor TrainerCall::gather_batch(const at::Tensor& rows) {
  if (options_.deterministic && strategy_named(options_.strategy).batch_is_a_nodes) {
    throw UsageError(
        "gather_batch cannot join a node's batch under --deterministic, whose micro-batches are "
        "independent",
        "leave --deterministic out");
  }
  return batch_gather_ ? (*batch_gather_)(rows) : rows;
}

}  // namespace lockstep::detail
