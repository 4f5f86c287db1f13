#pragma once
#include <lockstep/lockstep.h>

/// So small that a run's cost is the Trainer's. With one parameter, a plain loop and the Trainer's
/// flat buckets give the optimizer's kernel the same work.
struct TinyModel : lockstep::Module {
  static constexpr std::int64_t kWidth = 8;
  static constexpr std::int64_t kBatchSize = 8;

  static torch::Tensor samples(std::int64_t count) { return torch::randn({count, kWidth}); }

  [[nodiscard]] torch::Tensor loss(const torch::Tensor& input, const torch::Tensor& target) const {
    return torch::mse_loss(torch::mm(input, weight), target);
  }
  torch::Tensor training_step(const lockstep::Batch& batch) override {
    torch::Tensor value = loss(batch.input, batch.target);
    log("train_loss", value);
    return value;
  }
  lockstep::Optimization configure_optimizers() override { return lockstep::Adam{}; }

  torch::Tensor weight = register_parameter("weight", torch::randn({kWidth, kWidth}));
};
