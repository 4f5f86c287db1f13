// Trains a ballast of weights and Adam state, and prints the seconds between one step and the next.
#include <lockstep/lockstep.h>

#include <iostream>

struct Heavy : lockstep::Module {
  explicit Heavy(std::int64_t bytes)
      : ballast(register_parameter("ballast", torch::randn({bytes / 12}))) {}

  torch::Tensor training_step(const lockstep::Batch&) override { return ballast.square().mean(); }
  lockstep::Optimization configure_optimizers() override { return lockstep::Adam{}; }

  void on_train_batch_end() override { ended = std::chrono::steady_clock::now(); }
  void on_train_batch_start() override {
    const lockstep::Seconds gap = std::chrono::steady_clock::now() - ended;
    if (trainer().global_step() > 0) std::cout << "gap " << gap.count() << '\n';
  }

  torch::Tensor ballast;
  std::chrono::steady_clock::time_point ended;
};

int main(int argc, char** argv) {
  std::int64_t megabytes = 100;
  lockstep::Flags flags;
  flags.add("megabytes", megabytes, "Of weights and Adam state");
  return lockstep::main(argc, argv, {.batch_size = 1}, flags, [&](lockstep::Trainer& trainer) {
    Heavy model(megabytes * 1'000'000);
    lockstep::TensorDataset data(torch::zeros({100000}));
    trainer.fit(model, data);
  });
}
