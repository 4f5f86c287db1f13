// Microseconds a step of a tiny model on one rank: by the Trainer, with its logging, or with --bare
// by a plain LibTorch loop. Both run in a process that a Trainer has set up, so that they differ in
// the loop alone.
#include <iostream>

#include "tiny_model.h"

namespace {

/// Prints the mean time of all steps but the first tenth, with all that happens between them.
class StepClock {
 public:
  explicit StepClock(std::int64_t steps) : steps_(steps), untimed_(steps / 10) {}

  void step_done() {
    if (++done_ == untimed_) began_ = std::chrono::steady_clock::now();
    if (done_ < steps_) return;
    const lockstep::Seconds time = std::chrono::steady_clock::now() - began_;
    std::cout << "\nfigure microseconds "
              << 1e6 * time.count() / static_cast<double>(steps_ - untimed_) << '\n';
  }

 private:
  std::int64_t steps_;
  std::int64_t untimed_;
  std::int64_t done_ = 0;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
};

struct TimedModel : TinyModel {
  explicit TimedModel(std::int64_t steps) : clock(steps) {}
  void on_train_batch_end() override { clock.step_done(); }

  StepClock clock;
};

void bare_loop(TimedModel& model, const torch::Tensor& inputs, const torch::Tensor& targets) {
  const torch::Tensor order = torch::randperm(inputs.size(0));
  const torch::Tensor mean = torch::zeros_like(model.weight);
  const torch::Tensor square = torch::zeros_like(model.weight);
  const torch::Tensor count = torch::zeros({});
  for (std::int64_t first = 0; first < order.size(0); first += TinyModel::kBatchSize) {
    const torch::Tensor batch = order.narrow(0, first, TinyModel::kBatchSize);
    model.weight.mutable_grad().reset();
    model.loss(inputs.index_select(0, batch), targets.index_select(0, batch)).backward();
    const torch::NoGradGuard no_grad;
    *count.data_ptr<float>() += 1;
    at::_fused_adam_({model.weight}, {model.weight.grad()}, {mean}, {square}, {}, {count}, 1e-3,
                     0.9, 0.999, 0, 1e-8, /*amsgrad=*/false, /*maximize=*/false);
    model.clock.step_done();
  }
}

}  // namespace

int main(int argc, char** argv) {
  bool bare = false;
  lockstep::Flags flags("Times the steps of a tiny model.");
  flags.add("bare", bare, "Use a plain loop");
  lockstep::TrainerOptions defaults{.batch_size = TinyModel::kBatchSize};
  defaults.threads = 1;
  defaults.enable_checkpointing = false;
  return lockstep::main(argc, argv, defaults, flags, [&](lockstep::Trainer& trainer) {
    const std::int64_t steps = trainer.options().max_steps.value_or(1000);
    TimedModel model(steps);
    const torch::Tensor inputs = TinyModel::samples(steps * TinyModel::kBatchSize);
    const torch::Tensor targets = TinyModel::samples(inputs.size(0));
    lockstep::TensorDataset data(inputs, targets);
    if (bare) return bare_loop(model, inputs, targets);
    trainer.fit(model, data);
  });
}
