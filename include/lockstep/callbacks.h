#pragma once
#include <lockstep/hooks.h>
#include <lockstep/optim.h>

#include <cstdint>
#include <optional>
#include <string>

namespace lockstep {

class Module;

/// Behaviour that is no part of a model. Its state in a checkpoint is found by its class's name.
class Callback : public Hooks {
 protected:
  /// The module being run.
  [[nodiscard]] Module& module() const;
};

struct EarlyStoppingOptions {
  std::string monitor = "val_loss";
  std::string mode = "auto";  ///< "min", "max", or as the metric's name tells.
  std::int64_t patience = 3;  ///< Checks without improvement, not epochs.
  double min_delta = 0;       ///< An improvement must exceed this.
};

/// Ends training when a metric stops improving or is not finite. A resume with another metric,
/// another direction or more patience lifts the stop.
class EarlyStopping : public Callback {
 public:
  explicit EarlyStopping(EarlyStoppingOptions options = {});

  void on_fit_start() override;
  void on_monitor() override;
  void on_save_checkpoint(State& state) override;
  void on_load_checkpoint(const State& state) override;

 private:
  EarlyStoppingOptions options_;
  double sign_;  // Makes lower better.
  std::optional<double> best_;
  std::int64_t misses_ = 0;
  bool has_stopped_ = false;
};

/// Keeps an average of the weights and of batch norm's statistics. It is what is validated, what a
/// checkpoint's model holds, and what the module has after fit. Training goes on without it.
class WeightAveraging final : public Callback {
 public:
  explicit WeightAveraging(WeightAveragingOptions options = {}) : options_(options) {}
  [[nodiscard]] const WeightAveragingOptions& options() const { return options_; }

 private:
  WeightAveragingOptions options_;
};

/// Logs the rate of each step as `lr`, or as `lr/group0`, `lr/group1`, ... for several groups.
class LearningRateMonitor : public Callback {
 public:
  void on_train_batch_start() override;
};

}  // namespace lockstep
