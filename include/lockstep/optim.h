#pragma once
#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace torch::optim {
class Optimizer;
}

namespace lockstep {

// PyTorch's optimizers, with its defaults, run as fused kernels over flat buffers.

struct SGD {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

struct Adam {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
};

struct AdamW {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0.01;
};

/// Parameters with settings of their own. Those in no group take the optimizer's.
struct ParameterGroup {
  std::vector<at::Tensor> parameters{};
  std::optional<double> lr{};
  std::optional<double> weight_decay{};
};

// A schedule is a factor on every group's learning rate. Several multiply.

enum class Interval : std::uint8_t { kEpoch, kStep };

/// Multiplies by `gamma` every `step_size` intervals.
struct StepSchedule {
  std::int64_t step_size = 1;
  double gamma = 0.1;
  Interval interval = Interval::kEpoch;
};

/// Falls along half a cosine, from the end of any warm-up to step `total_steps`, and stays there.
struct CosineSchedule {
  /// Unset: the run's length, also when a resume changes that.
  std::optional<std::int64_t> total_steps{};
  double final_factor = 0;
};

/// Rises in equal parts from 1 / `steps` to 1.
struct WarmupSchedule {
  std::int64_t steps = 100;
};

/// Multiplies by `factor` once `monitor` has failed to improve more than `patience` times running.
struct PlateauSchedule {
  std::string monitor = "val_loss";
  std::string mode = "auto";  ///< "min", "max", or as the metric's name tells.
  double factor = 0.1;
  std::int64_t patience = 10;
  double threshold = 1e-4;  ///< The relative change that counts as an improvement.
  double min_factor = 0;
};

/// Goes along a straight line, from the end of any warm-up to step `total_steps`, and stays there.
struct LinearSchedule {
  std::optional<std::int64_t> total_steps{};  ///< As in CosineSchedule.
  double start_factor = 1;
  double final_factor = 0;
};

/// PyTorch's OneCycleLR, with the optimizer's rate as the peak.
struct OneCycleSchedule {
  std::optional<std::int64_t> total_steps{};  ///< As in CosineSchedule.
  double pct_start = 0.3;                     ///< The share of the steps in which the rate rises.
  double div_factor = 25;                     ///< The peak over the first rate.
  double final_div_factor = 1e4;              ///< The first rate over the last.
  /// Momentum, or Adam's beta1, then falls as the rate rises. Not for a torch::optim optimizer.
  bool cycle_momentum = true;
  double base_momentum = 0.85;
  double max_momentum = 0.95;
};

/// PyTorch's LambdaLR. `factor` gets the intervals that have passed, and must depend on no more.
struct FunctionSchedule {
  std::function<double(std::int64_t)> factor{};
  Interval interval = Interval::kStep;
};

using Schedule = std::variant<StepSchedule, CosineSchedule, WarmupSchedule, PlateauSchedule,
                              LinearSchedule, OneCycleSchedule, FunctionSchedule>;

/// For the callback WeightAveraging.
struct WeightAveragingOptions {
  std::optional<double> decay{};        ///< Set: a moving average (EMA). Unset: a plain one (SWA).
  Interval interval = Interval::kStep;  ///< The weights are added after each of these,
  std::int64_t start = 0;               ///< but for the first so many.
};

/// What `configure_optimizers` returns: `AdamW{.lr = 1e-3}` alone, or with more, as in
/// `{AdamW{}, {WarmupSchedule{100}, CosineSchedule{}}, {{.parameters = biases, .weight_decay =
/// 0}}}`.
struct Optimization {
  /// Any torch::optim::Optimizer also serves, with its own parameter groups.
  using Algorithm = std::variant<SGD, Adam, AdamW, std::shared_ptr<torch::optim::Optimizer>>;

  template <std::convertible_to<Algorithm> Chosen>
  // NOLINTNEXTLINE(google-explicit-constructor): so that an optimizer can be returned alone.
  Optimization(Chosen chosen, std::vector<Schedule> its_schedules = {},
               std::vector<ParameterGroup> its_groups = {})
      : optimizer(std::move(chosen)),
        schedules(std::move(its_schedules)),
        groups(std::move(its_groups)) {}

  Algorithm optimizer;
  std::vector<Schedule> schedules;
  std::vector<ParameterGroup> groups;
};

}  // namespace lockstep
