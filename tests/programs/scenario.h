#pragma once
#include <lockstep/lockstep.h>

#include <functional>
#include <string>

namespace scenario {

using lockstep::Batch;
using lockstep::Trainer;

/// What a test passes as flags. Each scenario reads those that it needs.
struct Knobs {
  std::string variant;
  std::int64_t samples = 40;
  int rank = 1;           ///< Where something is to happen.
  std::int64_t step = 3;  ///< When, counting from 1.
  double seconds = 1000;
};

using Body = std::function<void(Trainer&, const Knobs&)>;
using Scenarios = std::map<std::string, Body>;

Scenarios data_scenarios();
Scenarios fault_scenarios();
Scenarios gpu_scenarios();
Scenarios logger_scenarios();
Scenarios metric_scenarios();
Scenarios numeric_scenarios();
Scenarios optimizer_scenarios();
Scenarios recipe_scenarios();
Scenarios resume_scenarios();
Scenarios strategy_scenarios();

/// Prints "@RANK NAME JSON" for the test to read.
void tell(const Trainer& trainer, const std::string& name, const torch::Tensor& values);
void tell(const Trainer& trainer, const std::string& name, const std::string& text);
void tell(const Trainer& trainer, const lockstep::Metrics& metrics);

/// `count` rows of 4 numbers, and a target that depends on them. No randomness is involved.
lockstep::Sample regression_rows(std::int64_t count);
lockstep::TensorDataset regression_data(std::int64_t count);

/// A small regression net, for scenarios to build on.
struct Net : lockstep::Module {
  torch::nn::Linear hidden = register_module("hidden", torch::nn::Linear(4, 8));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(8, 1));

  virtual torch::Tensor forward(const torch::Tensor& x) { return head(hidden(x).tanh()); }
  torch::Tensor loss(const Batch& batch) {
    return torch::mse_loss(forward(batch.input), batch.target);
  }
  /// Whether the step under way is the one at which `knobs` wants something of this rank.
  [[nodiscard]] bool is_the_moment(const Knobs& knobs) const {
    return trainer().global_rank() == knobs.rank && trainer().global_step() + 1 == knobs.step;
  }

  torch::Tensor training_step(const Batch& batch) override {
    auto value = loss(batch);
    log("train_loss", value);
    return value;
  }
  void validation_step(const Batch& batch) override { log("val_loss", loss(batch)); }
  lockstep::Optimization configure_optimizers() override { return lockstep::SGD{.lr = 0.1}; }
};

}  // namespace scenario
