#pragma once
#include <map>
#include <optional>
#include <string>

#include "binding/job.h"
#include "binding/model.h"
#include "train/fit_loop.h"
#include "train/metrics/metric_log.h"

namespace lockstep::python {

/// What only Python knows of a fit. lockstep/_engine.pyi says what each field means.
struct FitRequest {
  py::handle training;
  py::handle data;
  py::handle validation;
  std::optional<std::string> validation_description;
  std::map<std::string, std::string> fixed;
  std::set<std::string> accepted;
  Position position;
  bool is_manual = false;
  bool reruns_closure = false;
  bool keeps_gradients = false;
  bool tolerates_overflow = false;
  bool scales_loss = false;
  bool syncs_batch_norm = false;
  bool saves = false;
  bool saves_within_validation = false;
};

/// One call of fit, validate, test or predict: the loops' parts, from Python's set-up to its
/// teardown. Every call but the accessors is collective.
class Call {
 public:
  struct Setup {
    std::optional<Path> run_dir;    ///< Empty for the job's default. Unset: nothing is written.
    std::map<Path, int> fits_done;  ///< By this process, in directories that it may have closed.
    bool is_fit = false;
    bool is_resumed_by_itself = false;  ///< Otherwise it is saved only now and then, or to stop.
    std::optional<std::int64_t> stated_seed;
    std::int64_t drawn_seed = 0;
    int most_threads = 1;
  };
  Call(Job& job, Options options, py::handle tensors, const Setup& setup);

  [[nodiscard]] const Rank& rank() const { return rank_; }
  [[nodiscard]] RunDirectory& run() const { return run_; }
  [[nodiscard]] const Path& run_dir() const { return options_.trainer.run_dir; }
  [[nodiscard]] PythonModel& model() { return model_; }
  [[nodiscard]] PhaseTracker& phases() { return phases_; }
  [[nodiscard]] MetricLog& log() { return log_; }
  [[nodiscard]] Position& position() { return position_; }
  [[nodiscard]] FitPlan& plan() { return plan_; }
  /// Throws Error outside a fit.
  [[nodiscard]] FitControls& controls() const;

  void announce() const;
  /// After another Call: makes this one's run that in which a failure is recorded.
  void show_run() const { job_.runtime().open_run_directory(run_dir()); }

  /// The "model", "optimizer" and "state" of the checkpoint that the fit starts from, if any.
  using Files = std::map<std::string, NamedTensors>;
  [[nodiscard]] std::optional<Files> open_fit(const Path& ckpt_path,
                                              const std::map<std::string, std::string>& hparams,
                                              const std::set<std::string>& free_hparams);
  [[nodiscard]] std::optional<Position> saved_position() const;
  /// For a checkpoint that does not fit: throws UsageError if a changed setting is why.
  void check_settings() const;
  [[nodiscard]] Files read_checkpoint(const Path& ckpt_path);
  /// Loads --init-weights unless the fit is resumed, and gives all ranks rank 0's weights.
  void start_weights();
  /// Returns the batches of all ranks that share one batch_idx.
  std::int64_t choose_batching(std::int64_t accumulate, std::optional<std::int64_t> global_batches);

  // These two throw Stopped if they are interrupted.
  void fit(const FitRequest& request);
  void evaluate(Stage stage, py::handle loop, bool is_sanity_check);
  /// Lets go of the run's files, which the job may then close.
  void close() { start_.reset(); }

 private:
  class Running;

  [[nodiscard]] FitParts parts(Evaluator& evaluator);
  [[nodiscard]] Evaluator make_evaluator(bool is_interruptible, bool checks_sanity = false);
  [[nodiscard]] Files files_of(const Snapshot& snapshot) const;

  Job& job_;
  Options options_;
  RunDirectory& run_;
  CollectiveScheduler collectives_;
  const Rank rank_;
  Position position_;
  PhaseTracker phases_;
  MetricLog log_;
  PythonModel model_;
  HookRunner hooks_;
  FitPlan plan_;
  std::optional<FitStart> start_;
  Path ckpt_path_;
  std::string init_weights_sha256_;
};

}  // namespace lockstep::python
