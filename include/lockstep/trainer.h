#pragma once
#include <lockstep/callbacks.h>
#include <lockstep/data.h>
#include <lockstep/flags.h>
#include <lockstep/logger.h>
#include <lockstep/metrics.h>
#include <lockstep/options.h>

#include <filesystem>
#include <functional>
#include <memory>

namespace lockstep {

namespace detail {
class TrainerState;
}

/// The same on every rank.
struct FitResult {
  Metrics metrics;
  std::filesystem::path best_checkpoint;  ///< The newest if none has a score; empty if none exists.
  std::filesystem::path last_checkpoint;
};

/// Runs a Module on all ranks. Every rank makes the same calls in the same order; if they do not,
/// the job fails and says so. A failure on another rank ends this process.
class Trainer {
 public:
  /// Where ranks must be started, this process becomes their supervisor and never returns; each
  /// rank runs the program again from its start. In a rank, it meets the others, locks the run
  /// directory and seeds LibTorch, so make models and data after it. Later Trainers reuse the
  /// ranks.
  explicit Trainer(const TrainerOptions& options = {}, const Flags& flags = Flags());
  ~Trainer();

  template <std::derived_from<Callback> Concrete>
  Concrete& add_callback(Concrete callback) {
    const auto shared = std::make_shared<Concrete>(std::move(callback));
    add_callback(shared);
    return *shared;
  }
  void add_callback(std::shared_ptr<Callback> callback);
  /// Adds to those of --logger, from the next fit on. Only rank 0's are used.
  void add_logger(std::shared_ptr<Logger> logger);
  /// Records values that are not flags with the run. A resume refuses a changed one.
  void save_hyperparameters(const Hyperparameters& values);
  /// The same, for values that a resume may change, such as the number of nodes.
  void log_hyperparams(const Hyperparameters& values);

  // `ckpt_path` is a checkpoint, a run directory, "best" or "last"; --ckpt-path stands for it in
  // the Trainer's first call. All four throw Stopped after a stop signal.

  /// Trains, from the run directory's newest checkpoint if there is one.
  FitResult fit(Module& module, const Sources& train, const Sources& validation = {},
                const std::filesystem::path& ckpt_path = {});
  FitResult fit(Module& module, DataModule& data, const std::filesystem::path& ckpt_path = {});
  Metrics validate(Module& module, const Sources& data,
                   const std::filesystem::path& ckpt_path = {});
  Metrics validate(Module& module, DataModule& data, const std::filesystem::path& ckpt_path = {});
  Metrics test(Module& module, const Sources& data, const std::filesystem::path& ckpt_path = {});
  Metrics test(Module& module, DataModule& data, const std::filesystem::path& ckpt_path = {});
  /// One row for each sample, in dataset order, on every rank.
  at::Tensor predict(Module& module, const Sources& data,
                     const std::filesystem::path& ckpt_path = {});
  at::Tensor predict(Module& module, DataModule& data, const std::filesystem::path& ckpt_path = {});

  [[nodiscard]] int global_rank() const;
  [[nodiscard]] int local_rank() const;
  [[nodiscard]] int world_size() const;
  [[nodiscard]] bool is_global_zero() const { return global_rank() == 0; }

  /// Where this rank computes. For the length of a call, the module is moved there, as is each
  /// batch.
  [[nodiscard]] at::Device device() const;

  /// Collectives. Only the root's argument counts, and shapes may differ between ranks.
  at::Tensor broadcast(const at::Tensor& tensor, int root = 0);
  std::string broadcast(const std::string& text, int root = 0);
  std::vector<at::Tensor> all_gather(const at::Tensor& tensor);
  void barrier();
  /// Collective. Runs `load` on one rank a node, and gives that node's ranks its dense CPU tensors
  /// in memory that they share. Do not write to them.
  std::vector<at::Tensor> load_once_per_node(const std::function<std::vector<at::Tensor>()>& load);
  /// Collective, in a hook. Runs `body` while the parameters that fsdp has divided are whole on
  /// every rank, and keeps what it does to them. Under other strategies it just runs it.
  void with_whole_parameters(const std::function<void()>& body);

  [[nodiscard]] const TrainerOptions& options() const;  ///< As chosen, or inherited from the run.
  [[nodiscard]] std::int64_t global_step() const;       ///< Optimizer steps finished.
  [[nodiscard]] std::int64_t current_epoch() const;     ///< From 0.
  [[nodiscard]] bool sanity_checking() const;
  /// One for each parameter group; empty outside fit.
  [[nodiscard]] std::vector<double> learning_rates() const;
  /// The latest merged value of each metric.
  [[nodiscard]] const Metrics& metrics() const;
  /// In on_monitor: the metric's value, if it was measured at this step. Throws UsageError, listing
  /// the metrics that exist, for a name that nothing logs.
  [[nodiscard]] std::optional<double> monitored(const std::string& name) const;

  // Any one rank may ask for these during fit. All act together when the current step, validation
  // or epoch ends; a request from on_train_batch_end may wait for the next step's end.

  /// Finishes training early, once min_epochs and min_steps allow.
  void request_stop();
  /// In on_load_checkpoint, on all ranks: lets a run that was finished early go on.
  void cancel_stop();
  /// Saves a checkpoint in the run directory, or else as the directory `path`.
  void save_checkpoint(const std::filesystem::path& path = {});

 private:
  std::unique_ptr<detail::TrainerState> state_;
};

}  // namespace lockstep
