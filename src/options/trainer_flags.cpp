#include "options/trainer_flags.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>

#include "base/text.h"
#include "options/bind.h"
#include "options/values.h"

namespace lockstep::options {
namespace {

// Far above real use, and low enough that products and clock arithmetic cannot overflow.
constexpr double kMostSamples = 1e9;
constexpr double kMostEpochs = 1e9;
constexpr double kMostSeconds = 1e9;
constexpr double kMostOnANode = 4096;

std::string word_of(const std::string& text) { return to_lower(trim(text)); }

std::string auto_is_unset(const std::string& text) {
  return word_of(text) == "auto" || read_whole(text) == -1 ? "none" : text;
}

std::string zero_is_unset(const std::string& text) {
  return read_real(text) == 0.0 ? "none" : text;
}

std::string none_is_zero(const std::string& text) { return word_of(text) == "none" ? "0" : text; }

std::string true_is_one(const std::string& text) {
  const auto truth = read_bool(text);
  if (!truth) return text;
  return *truth ? "1" : "0";
}

std::string spell_logger(const std::string& text) {
  if (const auto truth = read_bool(text)) return *truth ? "auto" : "none";
  if (word_of(text) == "auto" || word_of(text) == "none") return word_of(text);
  const std::vector<std::string> known = {"csv", "tensorboard", "mlflow"};
  std::vector<std::string> loggers;
  for (const std::string& part : text.empty() ? std::vector{text} : split(text, ',')) {
    const std::string word = word_of(part);
    if (std::ranges::count(known, word) == 0) {
      throw UsageError("--logger cannot use " + in_quotes(part),
                       "give auto, none, or a comma list of " + join(known, ", "));
    }
    if (std::ranges::count(loggers, word) == 0) loggers.push_back(word);
  }
  return join(loggers, ",");
}

std::string spell_profiler(const std::string& text) {
  const auto truth = read_bool(text);
  if (!truth) return word_of(text) == "advanced" ? "pytorch" : text;
  return *truth ? "pytorch" : "none";
}

std::string spell_accelerator(const std::string& text) {
  return word_of(text) == "cuda" ? "gpu" : text;
}

std::string spell_strategy(const std::string& text) {
  static const std::map<std::string, std::string> other_names = {
      {"deepspeed", "zero2"},
      {"deepspeed-stage-1", "zero1"},
      {"deepspeed-stage-2", "zero2"},
      {"deepspeed-stage-3", "fsdp"},
      {"ddp-find-unused-parameters-true", "ddp"},
      {"ddp-find-unused-parameters-false", "ddp"}};
  const auto found = other_names.find(canonical_name(text));
  return found == other_names.end() ? text : found->second;
}

std::string spell_precision(const std::string& text) {
  return canonical_name(text) == "32-true" ? "32" : text;
}

std::string spell_signals(const std::string& text) {
  if (word_of(text) == "none" || read_bool(text) == false) return "none";
  const std::vector<std::string> known = {"USR1", "USR2", "HUP", "TERM", "URG", "XCPU"};
  std::vector<std::string> signals;
  for (const std::string& part : text.empty() ? std::vector{text} : split(text, ',')) {
    std::string word = word_of(part);
    if (word.starts_with("sig")) word.erase(0, 3);
    const auto signal = std::ranges::find(known, word, word_of);
    if (signal == known.end()) {
      throw UsageError("--requeue-signal cannot use the signal " + in_quotes(part),
                       "give none, or a comma list of " + join(known, ", "));
    }
    if (std::ranges::count(signals, *signal) == 0) signals.push_back(*signal);
  }
  return join(signals, ",");
}

/// Adds flags under one heading.
struct Group {
  FlagList& flags;
  const char* heading;

  template <class T>
  Flag& operator()(const char* name, T& variable, const char* help) const {
    Flag& flag = bind_flag(flags, name, variable, help);
    flag.group = heading;
    return flag;
  }
};

void add_length(const Group& add, TrainerOptions& o) {
  add("max-epochs", o.max_epochs, "Epochs to train; -1: no limit. With no limit set at all, 1000")
      .at_least(-1)
      .at_most(kMostEpochs)
      .inherited_on_resume();
  add("max-steps", o.max_steps, "Optimizer steps; -1: no limit. Alone, it lifts the epoch limit")
      .at_least(-1)
      .inherited_on_resume();
  add("min-epochs", o.min_epochs, "No early stop before this many epochs")
      .at_least(0)
      .inherited_on_resume();
  add("min-steps", o.min_steps, "No early stop before this many steps")
      .at_least(0)
      .inherited_on_resume();
  add("max-time", o.max_time, "Save and stop within this time; under Slurm, requeue")
      .above(0)
      .at_most(kMostSeconds);
}

void add_batches(const Group& add, TrainerOptions& o) {
  add("batch-size", o.batch_size, "Samples a batch on each rank; 64 if neither size is set")
      .at_least(1)
      .at_most(kMostSamples)
      .inherited_on_resume();
  add("global-batch-size", o.global_batch_size, "Samples an optimizer step, over all ranks")
      .at_least(1)
      .at_most(kMostSamples)
      .inherited_on_resume();
  add("micro-batch-size", o.micro_batch_size, "The most samples in one forward pass")
      .at_least(1)
      .at_most(kMostSamples)
      .inherited_on_resume();
  add("accumulate-grad-batches", o.accumulate_grad_batches, "Batches an optimizer step")
      .at_least(1)
      .at_most(1e5)
      .shaping_training();
  add("shuffle", o.shuffle, "Take the training samples in a new order each epoch")
      .shaping_training();
  add("drop-last", o.drop_last, "Leave out an epoch's last training batch if it is short")
      .shaping_training();
  add("limit-train-batches", o.limit_train_batches,
      "Training batches an epoch: 1 is one batch, 1.0 is all")
      .at_most(kMostSamples)
      .shaping_training();
  add("limit-val-batches", o.limit_val_batches, "Validation batches; 0: no validation")
      .at_most(kMostSamples)
      .inherited_on_resume();
  add("limit-test-batches", o.limit_test_batches, "Test batches").at_most(kMostSamples);
  add("limit-predict-batches", o.limit_predict_batches, "Prediction batches").at_most(kMostSamples);
  add("overfit-batches", o.overfit_batches,
      "Train on the same so many batches in every epoch, and validate on as many; 0: off")
      .at_most(kMostSamples)
      .shaping_training();
}

void add_numbers(const Group& add, TrainerOptions& o) {
  add("seed", o.seed, "Seeds everything random. Unset: the run's stored one, else a random one")
      .at_least(0)
      .inherited_on_resume();
  add("deterministic", o.deterministic, "The same weights, bit for bit, on any number of ranks")
      .shaping_training();
  add("gradient-clip-val", o.gradient_clip_val, "Clip gradients to this; 0: do not clip")
      .at_least(0)
      .spelled(zero_is_unset)
      .shaping_training();
  add("gradient-clip-algorithm", o.gradient_clip_algorithm, "Clip the total norm, or each value")
      .choices({"norm", "value"})
      .shaping_training();
}

void add_validation(const Group& add, TrainerOptions& o) {
  add("val-check-interval", o.val_check_interval,
      "Validate after this many training batches, or this fraction of an epoch")
      .above(0)
      .at_most(kMostSamples)
      .inherited_on_resume();
  add("check-val-every-n-epoch", o.check_val_every_n_epoch,
      "Validate in every Nth epoch; 0: the interval counts across epochs")
      .at_least(0)
      .spelled(none_is_zero)
      .inherited_on_resume();
  add("num-sanity-val-steps", o.num_sanity_val_steps,
      "Validation batches to try before training; -1: all")
      .at_least(-1)
      .at_most(kMostSamples);
  add("fast-dev-run", o.fast_dev_run, "Run N batches of each loop (alone: 1) and write nothing")
      .at_least(0)
      .at_most(kMostSamples)
      .spelled(true_is_one)
      .bare_means_true = true;
}

void add_ranks(const Group& add, TrainerOptions& o) {
  add("accelerator", o.accelerator, "What to train on; auto: GPUs if any is visible")
      .choices({"auto", "cpu", "gpu"})
      .spelled(spell_accelerator);
  add("devices", o.devices,
      "Ranks on each node, or a list of GPUs. Unset, auto or -1: as launched, or one for each GPU")
      .at_least(1)
      .at_most(kMostOnANode)
      .spelled(auto_is_unset);
  add("device-ids", o.device_ids, "Which of the visible GPUs a node's ranks take, as in 0,2")
      .spelled(spell_device_ids);
  add("num-nodes", o.num_nodes, "Nodes. Unset: as launched").at_least(1).at_most(1e5);
  add("min-nodes", o.min_nodes, "Go on without lost nodes, down to so many")
      .at_least(1)
      .at_most(1e5);
  add("strategy", o.strategy, "How ranks share the work; auto means ddp")
      .choices({"auto", "ddp", "ddp_spawn", "ddp_cpu", "dp", "ddp2", "horovod", "zero1", "zero2",
                "fsdp"})
      .spelled(spell_strategy);
  add("backend", o.backend,
      "How ranks talk; auto: NCCL for GPUs, else shared memory in a node and Gloo between nodes")
      .choices({"auto", "gloo", "nccl", "mpi"});
  add("precision", o.precision, "The arithmetic of the steps; weights stay 32-bit")
      .choices({"32", "bf16-mixed", "16-mixed"})
      .spelled(spell_precision)
      .shaping_training();
  add("matmul-precision", o.matmul_precision,
      "Of float32 products: high allows TF32, medium bfloat16; auto leaves PyTorch's setting")
      .choices({"auto", "highest", "high", "medium"})
      .shaping_training();
  add("benchmark", o.benchmark,
      "cuDNN times its kernels for each new shape, and keeps the fastest");
  add("gradient-compression", o.gradient_compression,
      "The type in which gradients cross the network")
      .choices({"none", "bf16"})
      .shaping_training();
  add("sync-batchnorm", o.sync_batchnorm, "Batch norm takes its statistics over all ranks")
      .shaping_training();
  add("launcher", o.launcher, "With none, a launcher's variables are ignored")
      .choices({"auto", "none"});
  add("threads", o.threads, "Compute threads a rank. Unset: from the CPUs granted")
      .at_least(1)
      .at_most(kMostOnANode);
  add("num-workers", o.num_workers, "Loader threads a rank; negative: one for each CPU granted")
      .at_most(kMostOnANode);
  add("prefetch-factor", o.prefetch_factor, "Batches that each loader thread may be ahead")
      .at_least(1)
      .at_most(kMostOnANode);
}

void add_failures(const Group& add, TrainerOptions& o) {
  add("timeout", o.timeout, "The longest a rank may go without progress, or take to arrive")
      .above(0)
      .at_most(kMostSeconds);
  add("grace-period", o.grace_period, "How long ranks that must end have before SIGKILL")
      .at_least(0)
      .at_most(kMostSeconds);
  add("max-restarts", o.max_restarts, "Times to restart failed ranks from the last checkpoint")
      .at_least(0);
  add("requeue-signal", o.requeue_signal, "Under Slurm, signals that save and requeue; or none")
      .spelled(spell_signals);
}

void add_checkpoints(const Group& add, TrainerOptions& o) {
  add("run-dir", o.run_dir, "Where the run is kept; the same one resumes. Unset: new, in ./runs");
  add("enable-checkpointing", o.enable_checkpointing, "Save checkpoints");
  add("checkpoint-every-n-steps", o.checkpoint_every_n_steps, "Save every N steps; 0: never")
      .at_least(0)
      .inherited_on_resume();
  add("checkpoint-every-n-minutes", o.checkpoint_every_n_minutes,
      "Save every X minutes; 0: never. Unset: as often as costs under 1% of the time")
      .at_least(0)
      .at_most(1e7)
      .inherited_on_resume();
  add("checkpoint-every-n-epochs", o.checkpoint_every_n_epochs, "Save every N epochs; 0: never")
      .at_least(0)
      .inherited_on_resume();
  add("keep-last", o.keep_last, "How many of the newest checkpoints to keep")
      .at_least(1)
      .inherited_on_resume();
  add("save-top-k", o.save_top_k, "How many of the best to keep; -1: every checkpoint")
      .at_least(-1)
      .inherited_on_resume();
  add("monitor", o.monitor, "The metric that makes a checkpoint best. Unset: val_loss, if logged")
      .inherited_on_resume();
  add("monitor-mode", o.monitor_mode, "Which way is better; auto: as the name tells")
      .choices({"auto", "min", "max"})
      .inherited_on_resume();
  add("ckpt-path", o.ckpt_path, "A checkpoint to start from, or best or last");
  add("accept-change", o.accept_change, "A comma list of changes that this resume is to accept");
}

void add_starting_weights(const Group& add, TrainerOptions& o) {
  add("init-weights", o.init_weights, "A .safetensors, .pt or .ckpt file to load at step 0")
      .inherited_on_resume();
  add("init-weights-strip-prefix", o.init_weights_strip_prefix, "Take this off the file's names")
      .inherited_on_resume();
  add("init-weights-add-prefix", o.init_weights_add_prefix, "Put this before the file's names")
      .inherited_on_resume();
  add("init-weights-strict", o.init_weights_strict, "Refuse missing and extra tensors")
      .inherited_on_resume();
}

void add_output(const Group& add, TrainerOptions& o) {
  add("logger", o.logger,
      "A comma list of csv, tensorboard and mlflow, or none; auto: csv, and mlflow if "
      "MLFLOW_TRACKING_URI is set")
      .spelled(spell_logger);
  add("register-model-as", o.register_model_as, "Register the final model in MLflow by this name");
  add("log-every-n-steps", o.log_every_n_steps,
      "Steps between logged training metrics. At 50, a run of under 200 steps logs them all")
      .at_least(1);
  add("enable-progress-bar", o.enable_progress_bar, "Show progress");
  add("enable-model-summary", o.enable_model_summary, "Show the model's layers at the start");
  add("barebones", o.barebones, "Keep no run directory: no checkpoints, logs or resuming");
  add("enable-profiling", o.enable_profiling, "The same as --profiler pytorch");
  add("profiler", o.profiler, "simple times each rank's phases; pytorch also traces operators")
      .choices({"none", "simple", "pytorch"})
      .spelled(spell_profiler)
      .bare_means_true = true;
}

}  // namespace

FlagList trainer_flags(TrainerOptions& options) {
  FlagList flags;
  add_length({flags, "How long to train"}, options);
  add_batches({flags, "Batches"}, options);
  add_numbers({flags, "Seeds and gradients"}, options);
  add_validation({flags, "Validation"}, options);
  add_ranks({flags, "Ranks"}, options);
  add_failures({flags, "Failures"}, options);
  add_checkpoints({flags, "Checkpoints"}, options);
  add_starting_weights({flags, "Starting weights"}, options);
  add_output({flags, "Output"}, options);
  return flags;
}

FlagList all_flags(TrainerOptions& options, const Flags* program) {
  FlagList flags = program != nullptr ? FlagSet::of(*program).flags : FlagList{};
  for (Flag& flag : trainer_flags(options)) {
    if (std::ranges::count(flags, flag.name, &Flag::name) > 0) {
      throw Error(fmt::format("the program adds --{}, which the Trainer already has", flag.name),
                  "give the program's flag another name, or use the one in TrainerOptions");
    }
    flags.push_back(std::move(flag));
  }
  return flags;
}

}  // namespace lockstep::options
