#pragma once
#include <lockstep/limits.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace lockstep {

/// What a Trainer does. Each field has a flag of the same name, which overrides the program's
/// value; `--help` and docs/options.md describe them. Name fields in this order.
struct TrainerOptions {
  // How long to train. With neither maximum set, training lasts 1000 epochs.
  std::optional<std::int64_t> max_epochs{};  ///< -1: no limit.
  std::optional<std::int64_t> max_steps{};   ///< Optimizer steps; -1: no limit.
  std::int64_t min_epochs = 0;               ///< Holds back early stopping.
  std::int64_t min_steps = 0;                ///< Holds back early stopping.
  std::optional<Seconds> max_time{};         ///< Save and stop in time; under Slurm, requeue.

  // Batches. With neither size set, each rank takes 64 samples.
  std::optional<std::int64_t> batch_size{};         ///< Samples a batch on each rank.
  std::optional<std::int64_t> global_batch_size{};  ///< Samples an optimizer step on all ranks.
  std::optional<std::int64_t> micro_batch_size{};   ///< The most samples in one training_step.
  std::int64_t accumulate_grad_batches = 1;
  bool shuffle = true;
  bool drop_last = false;  ///< Leaves out an epoch's last training batch if it is short.
  BatchLimit limit_train_batches = 1.0;
  BatchLimit limit_val_batches = 1.0;
  BatchLimit limit_test_batches = 1.0;
  BatchLimit limit_predict_batches = 1.0;
  BatchLimit overfit_batches = 0.0;  ///< Trains on the same few batches in every epoch.

  // The numbers.
  std::optional<std::int64_t> seed{};  ///< Unset: the stored one, else a random one.
  bool deterministic = false;          ///< The same bits on any number of ranks.
  std::optional<double> gradient_clip_val{};
  std::string gradient_clip_algorithm = "norm";  ///< Or "value".

  // Validation.
  BatchLimit val_check_interval = 1.0;
  std::int64_t check_val_every_n_epoch = 1;  ///< 0: val_check_interval counts across epochs.
  std::int64_t num_sanity_val_steps = 2;     ///< -1: all.
  std::int64_t fast_dev_run = 0;  ///< This many batches of each loop, with nothing written.

  // Ranks.
  std::string accelerator = "auto";  ///< Or "cpu", "gpu".
  std::optional<int> devices{};      ///< Ranks a node. Unset: as launched, or one for each GPU.
  std::string device_ids{};          ///< Which of the visible GPUs, as in "0,2".
  std::optional<int> num_nodes{};    ///< Unset: as launched.
  std::optional<int> min_nodes{};    ///< Training goes on without lost nodes, down to so many.
  std::string strategy = "auto";     ///< Or "ddp", "dp", "ddp2", "zero1", "zero2", "fsdp", ...
  std::string backend = "auto";      ///< Or "gloo", "nccl", "mpi".
  std::string precision = "32";      ///< Or "bf16-mixed", "16-mixed".
  std::string matmul_precision = "auto";      ///< Or "highest", "high", "medium", as in PyTorch.
  std::optional<bool> benchmark{};            ///< cuDNN times its kernels for each new shape.
  std::string gradient_compression = "none";  ///< Or "bf16".
  bool sync_batchnorm = false;
  std::string launcher = "auto";     ///< "none" turns detection off.
  std::optional<int> threads{};      ///< Compute threads a rank. Unset: from the CPUs granted.
  std::optional<int> num_workers{};  ///< Loader threads a rank; negative: one for each CPU granted.
  int prefetch_factor = 2;           ///< Batches that each loader thread may be ahead.

  // Failures.
  Seconds timeout{600};      ///< The longest a rank may go without progress, or take to arrive.
  Seconds grace_period{30};  ///< How long ranks that were told to end may take before SIGKILL.
  int max_restarts = 0;
  std::string requeue_signal = "USR1,USR2";  ///< Under Slurm; "none" turns requeueing off.

  // Checkpoints.
  std::filesystem::path run_dir{};  ///< The same one resumes. Empty: a new one under ./runs.
  bool enable_checkpointing = true;
  std::int64_t checkpoint_every_n_steps = 0;  ///< 0: never.
  /// 0: never. Unset: as often as costs under 1% of the time, but at most once a minute.
  std::optional<double> checkpoint_every_n_minutes{};
  std::int64_t checkpoint_every_n_epochs = 1;  ///< 0: never.
  int keep_last = 2;
  int save_top_k = 1;                 ///< How many of the best to keep; -1: every checkpoint.
  std::string monitor{};              ///< What makes a checkpoint best. Empty: val_loss, if logged.
  std::string monitor_mode = "auto";  ///< "min", "max", or as the metric's name tells.
  std::filesystem::path ckpt_path{};  ///< A checkpoint to start from, or "best" or "last".
  std::string accept_change{};        ///< A comma list of what this resume may change all the same.

  // Starting weights, loaded when a run starts from step 0.
  std::filesystem::path init_weights{};
  std::string init_weights_strip_prefix{};
  std::string init_weights_add_prefix{};
  bool init_weights_strict = true;

  // Output.
  /// "none", or a comma list of csv, tensorboard and mlflow. "auto" is csv, with mlflow if
  /// MLFLOW_TRACKING_URI is set.
  std::string logger = "auto";
  std::string register_model_as{};  ///< A name in MLflow's model registry.
  std::int64_t log_every_n_steps = 50;
  bool enable_progress_bar = true;
  bool enable_model_summary = true;
  bool barebones = false;  ///< No run directory, so no checkpoints, logs or resuming.

  // Profiling.
  bool enable_profiling = false;  ///< The same as `profiler = "pytorch"`.
  std::string profiler = "none";  ///< "simple" times the phases; "pytorch" also traces operators.
};

}  // namespace lockstep
