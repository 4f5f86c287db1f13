#include "train/api/resolve.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <cstdlib>

#include "base/direction.h"
#include "base/text.h"
#include "cluster/elastic/lease.h"
#include "options/values.h"

namespace lockstep {
namespace {

constexpr std::int64_t kDefaultEpochs = 1000;

std::optional<std::int64_t> bound(std::optional<std::int64_t> limit) {
  return limit == -1 ? std::nullopt : limit;
}

Precision resolve_precision(const TrainerOptions& options) {
  if (options.precision == "32") return Precision::kFloat32;
  return options.precision == "16-mixed" ? Precision::kFloat16 : Precision::kBfloat16;
}

LoaderPlan resolve_loaders(const TrainerOptions& options, int cpus, bool on_gpu) {
  // A loader thread with no CPU of its own would only take turns with training, which on a GPU
  // needs just one. There, each thread's batches wait in the GPU's memory.
  const int workers =
      options.num_workers.value_or(on_gpu ? std::clamp(cpus - 1, 1, 12) : std::min(cpus / 2, 4));
  return {.workers = workers < 0 ? cpus : workers, .prefetch_factor = options.prefetch_factor};
}

StepPlan resolve_step(const TrainerOptions& options) {
  StepPlan plan{.precision = resolve_precision(options),
                .shards = strategy_named(options.strategy).shards,
                .deterministic = options.deterministic,
                .compresses_gradients = options.gradient_compression == "bf16",
                .syncs_batch_norm = options.sync_batchnorm};
  if (options.gradient_clip_val > 0) {
    const bool by_value = options.gradient_clip_algorithm == "value";
    plan.clipping = {by_value ? Clipping::By::kValue : Clipping::By::kNorm,
                     *options.gradient_clip_val};
  }
  return plan;
}

bool overfits(const TrainerOptions& options) {
  return std::visit([](auto limit) { return limit > 0; }, options.overfit_batches);
}

/// --overfit-batches stands for the limits of training and validation, unless they are set.
BatchLimit limit_under_overfit(const TrainerOptions& options, const BatchLimit& own) {
  return overfits(options) && own == BatchLimit(1.0) ? options.overfit_batches : own;
}

Limits resolve_limits(const TrainerOptions& options) {
  const bool has_limit = options.max_epochs || options.max_steps;
  return {.max_epochs = has_limit ? bound(options.max_epochs) : kDefaultEpochs,
          .max_steps = bound(options.max_steps),
          .min_epochs = options.min_epochs,
          .min_steps = options.min_steps,
          .train_batches = limit_under_overfit(options, options.limit_train_batches),
          .drops_last = options.drop_last,
          .val_check_interval = options.val_check_interval,
          .check_val_every_n_epoch = options.check_val_every_n_epoch,
          .checkpoint_every_n_steps = options.checkpoint_every_n_steps,
          .checkpoint_every_n_epochs = options.checkpoint_every_n_epochs};
}

Profiling resolve_profiling(const TrainerOptions& options) {
  if (options.profiler == "simple") return Profiling::kPhases;
  const bool traces = options.enable_profiling || options.profiler != "none";
  return traces ? Profiling::kOperators : Profiling::kNone;
}

}  // namespace

TrainerOptions expand_fast_dev_run(TrainerOptions options) {
  if (keeps_no_files(options)) options.enable_checkpointing = false;
  const std::int64_t batches = options.fast_dev_run;
  if (batches == 0) return options;
  options.max_epochs = 1;
  options.max_steps = batches;
  options.limit_train_batches = options.limit_val_batches = batches;
  options.limit_test_batches = options.limit_predict_batches = batches;
  options.val_check_interval = 1.0;
  options.check_val_every_n_epoch = 1;
  options.num_sanity_val_steps = 0;
  return options;
}

void split_batch_in_nodes(TrainerOptions& options, int world_size, int nodes) {
  if (options.strategy == "dp" && nodes > 1) {
    throw UsageError(fmt::format("--strategy dp is for one node, but the ranks are on {}", nodes),
                     "use ddp2, which does the same on each node, or ddp");
  }
  if (options.global_batch_size || options.deterministic) return;
  const std::int64_t batch = options.batch_size.value_or(kDefaultBatch) * nodes;
  if (batch % world_size == 0) {
    options.batch_size = batch / world_size;
  } else {
    options.batch_size.reset();
    options.global_batch_size = batch * options.accumulate_grad_batches;
  }
}

RuntimeOptions resolve_runtime(const TrainerOptions& options) {
  DeviceRequest gpus{.accelerator = options.strategy == "ddp_cpu" ? "cpu" : options.accelerator,
                     .devices = options.devices,
                     .wants_nccl = options.backend == "nccl"};
  for (const std::string& id : split(options.device_ids, ',')) gpus.ids.push_back(std::stoi(id));
  if (!gpus.ids.empty()) gpus.devices = std::ssize(gpus.ids);
  return {.gpus = gpus,
          .launch = {.devices = gpus.devices,
                     .num_nodes = options.num_nodes,
                     .launcher = options.launcher,
                     .backend = options.backend,
                     .max_restarts = options.max_restarts,
                     .min_nodes = options.min_nodes},
          .threads = options.threads,
          .deterministic = options.deterministic,
          .saves_memory = strategy_named(options.strategy).shards != Shards::kNothing,
          .timeout = options.timeout,
          .grace_period = options.grace_period,
          .max_time = options.max_time,
          .requeue_signal = options.requeue_signal,
          .run_dir = options.run_dir,
          .keeps_files = !keeps_no_files(options)};
}

BatchRequest resolve_batches(const TrainerOptions& options) {
  return {.batch_size = options.batch_size,
          .global_batch_size = options.global_batch_size,
          .micro_batch_size = options.micro_batch_size,
          .accumulate_grad_batches = options.accumulate_grad_batches,
          .deterministic = options.deterministic,
          .sync_batchnorm = options.sync_batchnorm,
          .batch_is_a_nodes = strategy_named(options.strategy).batch_is_a_nodes,
          .may_span_nodes = options.strategy == "ddp2"};
}

CheckpointPlan resolve_checkpoints(const TrainerOptions& options) {
  const std::string monitor = options.monitor.empty() ? "val_loss" : options.monitor;
  const std::optional<double>& minutes = options.checkpoint_every_n_minutes;
  return {.enabled = options.enable_checkpointing,
          .interval = minutes ? std::optional(Seconds(60 * *minutes)) : std::nullopt,
          .retention = {options.keep_last, options.save_top_k,
                        higher_is_better(monitor, options.monitor_mode, "--monitor-mode"), monitor},
          .needs_monitor = !options.monitor.empty()};
}

EvaluationPlan resolve_evaluation(const TrainerOptions& options, int cpus, bool on_gpu) {
  return {.precision = resolve_precision(options),
          .loaders = resolve_loaders(options, cpus, on_gpu),
          .validation_batches = limit_under_overfit(options, options.limit_val_batches),
          .test_batches = options.limit_test_batches,
          .prediction_batches = options.limit_predict_batches,
          .sanity_batches = options.num_sanity_val_steps};
}

FitPlan resolve_fit(const TrainerOptions& options, int cpus, bool on_gpu) {
  FitPlan plan{
      .limits = resolve_limits(options),
      .batches = resolve_batches(options),
      .shuffle = options.shuffle,
      .repeats_order = overfits(options),
      .loaders = resolve_loaders(options, cpus, on_gpu),
      .step = resolve_step(options),
      .checkpoints = resolve_checkpoints(options),
      .log_every_n_steps = options.log_every_n_steps,
      .logs_short_runs_whole = options.log_every_n_steps == TrainerOptions{}.log_every_n_steps,
      .shows_summary = options.enable_model_summary,
      .is_elastic = std::getenv(kLeaseVariable) != nullptr,
      .profiling = resolve_profiling(options)};
  for (const std::string& name : split(options.accept_change, ',')) {
    plan.accepted_changes.insert(options::canonical_name(std::string(trim(name))));
  }
  return plan;
}

}  // namespace lockstep
