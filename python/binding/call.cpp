#include "binding/call.h"

#include <ATen/Parallel.h>

#include <limits>

#include "base/text.h"
#include "binding/feeds.h"
#include "cluster/link/typed_collectives.h"
#include "engine/kernels/kernels.h"
#include "run/directory/earlier_start.h"
#include "run/directory/run_directory.h"
#include "train/api/resolve.h"
#include "train/api/stopping.h"
#include "train/api/trainer_setup.h"
#include "train/api/weights_file.h"
#include "train/resume/model_state.h"
#include "train/resume/rank_agreement.h"
#include "train/resume/resume_check.h"
#include "train/resume/tensor_io.h"
#include "train/runtime/process_tuning.h"

namespace lockstep::python {
namespace {

constexpr const char* kStartUp = "start-up";

RunDirectory& open_run(Runtime& runtime, TrainerOptions& options, const Call::Setup& setup) {
  // Absolute, since a script may change its working directory.
  options.run_dir = setup.run_dir ? absolute(runtime.choose_run_directory(*setup.run_dir)) : Path();
  options.barebones = !setup.run_dir;
  RunDirectory& run = runtime.open_run_directory(options.run_dir);
  const auto done = setup.fits_done.find(options.run_dir);
  while (done != setup.fits_done.end() && run.fits_begun() < done->second) run.next_fit();
  return run;
}

std::int64_t choose_seed(JobLink& link, const RunDirectory& run, const Path& root,
                         const Call::Setup& setup) {
  std::optional<std::int64_t> seed = setup.stated_seed;
  if (!seed && run.writes()) {
    seed = parse_int(
        read_earlier_start(setup.is_fit ? run.path_of_next_fit() : root, {}).values["seed"]);
  }
  return broadcast_value(link, kStartUp, seed.value_or(setup.drawn_seed));
}

/// A program that has asked PyTorch for fewer threads keeps to those.
int choose_threads(Runtime& runtime, const TrainerOptions& options, int most) {
  runtime.set_compute(options.threads, options.deterministic);
  if (!options.threads && most < runtime.cpus().threads)
    runtime.set_compute(most, options.deterministic);
  return runtime.cpus().threads;
}

}  // namespace

/// The signals, the allocator and the kernels are the engine's while this lives.
class Call::Running {
 public:
  explicit Running(const Call& call) : env_(call.job_.env()), signals_(call.job_.signals()) {
    if (depth++ > 0) return;
    tune_process(call.options_.runtime.saves_memory, env_);
    if (variable(env_, "LOCKSTEP_KERNELS") != "libtorch") kernels::install();
  }
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running() {
    if (--depth > 0) return;
    kernels::uninstall();
    untune_process(env_);
  }

 private:
  static inline int depth = 0;  // A hook may run a Trainer of its own.
  const Environment& env_;
  SignalScope signals_;
};

Call::Call(Job& job, Options options, py::handle tensors, const Setup& setup)
    : job_(job),
      options_(std::move(options)),
      run_(open_run(job.runtime(), options_.trainer, setup)),
      collectives_(job.runtime().group()),
      rank_{job.runtime().group(),
            collectives_,
            job.runtime().generators(),
            job.runtime().device(),
            choose_threads(job.runtime(), options_.trainer, setup.most_threads),
            choose_seed(job.runtime().link(), run_, run_dir(), setup)},
      phases_(rank_.link(), run_, position_),
      log_(rank_.group, run_),
      model_(tensors, rank_),
      hooks_(rank_, model_, phases_, position_),
      plan_(resolve_fit(options_.trainer, rank_.threads)) {
  tune_kernels(options_.trainer.matmul_precision, std::nullopt);  // Lightning sets the other.
  options_.trainer.seed = rank_.seed;
  options_.settings.at("seed").json = std::to_string(rank_.seed);
  plan_.shows_summary = false;
  plan_.log_every_n_steps = std::numeric_limits<std::int64_t>::max();  // Python publishes.
  plan_.logs_short_runs_whole = false;
  if (CheckpointPlan& saves = plan_.checkpoints; !setup.is_resumed_by_itself) {
    plan_.limits.checkpoint_every_n_epochs = saves.retention.keep_best = 0;
    saves.at_end = false;
  }
  run_.configure(tracking_setup(job.runtime(), options_.trainer, options_.settings, {}));
}

FitControls& Call::controls() const {
  if (model_.controls() != nullptr) return *model_.controls();
  throw Error("no fit is under way", "call this from training_step or a hook of fit");
}

void Call::announce() const { lockstep::announce(job_.runtime(), options_.trainer); }

FitParts Call::parts(Evaluator& evaluator) {
  return {rank_,     model_, position_,
          phases_,   hooks_, log_,
          evaluator, run_,   job_.runtime().interruptions()};
}

Evaluator Call::make_evaluator(bool is_interruptible, bool checks_sanity) {
  return {rank_,
          model_,
          {.sanity_batches = checks_sanity ? -1 : 0, .is_interruptible = is_interruptible},
          phases_,
          hooks_,
          log_,
          job_.runtime().interruptions(),
          nullptr};
}

Call::Files Call::files_of(const Snapshot& snapshot) const {
  return {{"model", snapshot.model},
          {"optimizer", broadcast_tensors(rank_.group, "reading a checkpoint", snapshot.optimizer)},
          {"state", snapshot.state}};
}

std::optional<Call::Files> Call::open_fit(const Path& ckpt_path,
                                          const std::map<std::string, std::string>& hparams,
                                          const std::set<std::string>& free_hparams) {
  for (const auto& [name, json] : hparams) {
    const std::string key = options_.settings.contains(name) ? "hparams." + name : name;
    options_.settings[key] = {.json = redact_json(name, json),
                              .shapes_training = !free_hparams.contains(name),
                              .from_program = true,
                              .is_flag = false};
  }
  Evaluator unused = make_evaluator(false);
  ckpt_path_ = ckpt_path;
  start_.emplace(parts(unused), plan_.checkpoints.retention, ckpt_path);
  run_.configure(tracking_setup(job_.runtime(), options_.trainer, options_.settings, {}));
  if (!start_->snapshot) return std::nullopt;
  Files files = files_of(*start_->snapshot);
  start_->snapshot->optimizer.clear();
  return files;
}

std::optional<Position> Call::saved_position() const {
  if (!start_ || !start_->snapshot) return std::nullopt;
  return start_->snapshot->record.position;
}

void Call::check_settings() const {
  if (!start_ || !start_->snapshot) return;
  const Snapshot& start = *start_->snapshot;
  check_changes(find_changes(start.record.settings, fixed_settings(options_.settings)),
                plan_.accepted_changes, start.directory);
}

Call::Files Call::read_checkpoint(const Path& ckpt_path) {
  return files_of(Checkpointer(rank_, model_, phases_, run_, plan_.checkpoints.retention)
                      .read_for_evaluation(ckpt_path));
}

void Call::start_weights() {
  const TrainerOptions& options = options_.trainer;
  if (rank_.is_main() && !options.init_weights.empty() && !(start_ && start_->snapshot)) {
    init_weights_sha256_ = load_initial_weights(state_of(model_), options);
  }
  if (rank_.group.size() == 1) return;
  check_same_on_all_ranks(rank_.group, "their model", describe_layout(model_));
  share_weights(rank_.group, model_);
}

std::int64_t Call::choose_batching(std::int64_t accumulate,
                                   std::optional<std::int64_t> global_batches) {
  plan_.batches = {.batch_size = global_batches ? std::nullopt : std::optional<std::int64_t>(1),
                   .global_batch_size = global_batches,
                   .micro_batch_size = 1,
                   .accumulate_grad_batches = accumulate,
                   .deterministic = plan_.step.deterministic};
  const int ranks = rank_.group.size();
  const Batching batching = start_ && start_->snapshot
                                ? resumed_batching(plan_.batches, ranks, start_->snapshot->record)
                                : lockstep::choose_batching(plan_.batches, ranks);
  return std::max<std::int64_t>(batching.global / accumulate, 1);
}

void Call::fit(const FitRequest& request) {
  model_.training = request.training;
  model_.evaluation = request.validation;
  model_.is_manual = request.is_manual;
  model_.reruns = request.reruns_closure;
  plan_.step.precision = request.scales_loss ? Precision::kFloat16 : Precision::kFloat32;
  plan_.step.keeps_gradients = request.keeps_gradients;
  plan_.step.tolerates_overflow = request.tolerates_overflow;
  plan_.step.syncs_batch_norm = plan_.batches.sync_batchnorm = request.syncs_batch_norm;
  plan_.accepted_changes.insert(request.accepted.begin(), request.accepted.end());
  options_.trainer.enable_checkpointing = plan_.checkpoints.enabled = request.saves;
  plan_.checkpoints.within_validation = request.saves_within_validation;

  const Path& weights = options_.trainer.init_weights;
  FitInputs inputs{.train = {training_source(request.data, rank_, plan_.step.deterministic)},
                   .ckpt_path = ckpt_path_,
                   .initial_weights = {.path = weights,
                                       .earlier_path = weights,
                                       .load = [this] { return init_weights_sha256_; },
                                       .hash = [&] { return hash_of_weights_in(weights); }},
                   .settings = options_.settings,
                   .fixed = request.fixed,
                   .position = request.position};
  if (request.validation_description) {
    inputs.validation = {evaluation_source(request.validation, *request.validation_description)};
  }
  const Running running(*this);
  Evaluator evaluator = make_evaluator(request.saves_within_validation || !request.saves);
  const FitOutcome outcome = run_fit(parts(evaluator), plan_, inputs, start_.value());
  job_.took_a_step = job_.took_a_step || outcome.took_a_step;
  if (!outcome.interruption) return;
  stop_fit(job_.runtime(), options_.trainer, outcome, position_.step, job_.took_a_step);
}

void Call::evaluate(Stage stage, py::handle loop, bool is_sanity_check) {
  model_.evaluation = loop;
  const DataSources data = {evaluation_source(loop, "")};
  const Running running(*this);
  Evaluator evaluator = make_evaluator(true, is_sanity_check);
  if (is_sanity_check) return evaluator.sanity_check(data, {});
  bool is_whole = false;
  if (stage == Stage::kPredict) {
    model_.offer_gathers(true);
    is_whole = evaluator.predict(data, {}).has_value();
    model_.offer_gathers(false);
  } else {
    is_whole = (stage == Stage::kTest ? evaluator.test(data, {}) : evaluator.validate(data, {}))
                   .has_value();
  }
  if (!is_whole) stop_evaluation(job_.runtime(), job_.took_a_step);
  run_.refresh_summary();
}

}  // namespace lockstep::python
