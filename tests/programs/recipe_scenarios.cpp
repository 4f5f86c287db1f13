#include <csignal>

#include "scenario.h"

namespace scenario {
namespace {

using namespace lockstep;

/// Has batch norm, a block for fsdp, and a bias that is frozen until the second epoch.
struct Recipe : Net {
  explicit Recipe(Knobs given) : knobs(std::move(given)) { hidden->bias.requires_grad_(false); }

  torch::Tensor forward(const torch::Tensor& x) override {
    return head(block->forward(hidden(norm(x)).tanh()).tanh());
  }
  void on_train_epoch_start() override {
    if (trainer().current_epoch() == 1) hidden->bias.requires_grad_(true);
  }
  void on_train_batch_end() override {
    if (is_the_moment(knobs) && knobs.seconds == 0) (void)std::raise(SIGKILL);
  }
  Optimization configure_optimizers() override {
    const auto falling = [](std::int64_t epoch) { return 1 / (1 + static_cast<double>(epoch)); };
    if (knobs.variant == "ema") return {AdamW{.lr = 0.02}, {OneCycleSchedule{}}};
    if (knobs.variant == "swa") return {SGD{.lr = 0.1}, {OneCycleSchedule{.pct_start = 0.4}}};
    if (knobs.variant == "linear") return {SGD{.lr = 0.1}, {LinearSchedule{15, 0.5, 0.1}}};
    return {SGD{.lr = 0.1}, {FunctionSchedule{falling, Interval::kEpoch}}};
  }

  Knobs knobs;
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(4));
  std::shared_ptr<Sharded<torch::nn::LinearImpl>> block =
      register_module("block", std::make_shared<Sharded<torch::nn::LinearImpl>>(8, 8));
};

void recipe(Trainer& trainer, const Knobs& knobs) {
  Recipe net(knobs);
  if (trainer.is_global_zero()) save_weights(net, "first.safetensors");
  if (knobs.variant == "ema") trainer.add_callback(WeightAveraging({.decay = 0.8}));
  if (knobs.variant == "swa")
    trainer.add_callback(WeightAveraging({.interval = Interval::kEpoch, .start = 1}));
  auto train = regression_data(knobs.samples);
  auto validation = regression_data(7);
  trainer.fit(net, train, validation);
  save_weights(net, c10::str("rank", trainer.global_rank(), ".safetensors"));
}

/// Tells each batch's indices.
void seen_batches(Trainer& trainer, const Knobs& knobs) {
  struct Telling : Net {
    torch::Tensor training_step(const Batch& batch) override {
      tell(trainer(), "train", torch::tensor(batch.indices));
      return loss(batch);
    }
    void validation_step(const Batch& batch) override {
      tell(trainer(), "validation", torch::tensor(batch.indices));
    }
  } net;
  auto data = regression_data(knobs.samples);
  trainer.fit(net, data, data);
}

/// Logs an image and a text in each validation batch, and a grid in each third step.
struct Illustrated : Net {
  explicit Illustrated(Knobs given) : knobs(std::move(given)) {}

  torch::Tensor training_step(const Batch& batch) override {
    if (is_the_moment(knobs) && knobs.variant == "kill") (void)std::raise(SIGKILL);
    if (knobs.variant == "channels-last") log_image("odd", torch::zeros({8, 8, 3}));
    if ((trainer().global_step() + 1) % 3 == 0) log_image("a <b> & c", torch::ones({3, 1, 2, 5}));
    return Net::training_step(batch);
  }
  void on_train_epoch_start() override { log_text("epoch", c10::str(trainer().current_epoch())); }
  void validation_step(const Batch& batch) override {
    const auto levels = torch::arange(3 * 4 * 6).view({3, 4, 6}) + trainer().global_step();
    log_image("val/levels", (levels + batch.indices[0]) / 255.0);
    log_text("val/levels", c10::str("<i>é</i> at ", trainer().global_step()));
    Net::validation_step(batch);
  }

  Knobs knobs;
};

void illustrated(Trainer& trainer, const Knobs& knobs) {
  Illustrated net(knobs);
  auto data = regression_data(16);
  trainer.fit(net, data, data);
}

void tensor_file(Trainer& trainer, const Knobs& knobs) {
  const torch::Tensor tensor = load_tensor(knobs.variant);
  tell(trainer, "type", c10::toString(tensor.scalar_type()));
  tell(trainer, "shape", torch::tensor(tensor.sizes(), torch::kLong));
  tell(trainer, "values", tensor.flatten());
}

}  // namespace

Scenarios recipe_scenarios() {
  return {{"recipe", recipe},
          {"seen-batches", seen_batches},
          {"illustrated", illustrated},
          {"tensor-file", tensor_file}};
}

}  // namespace scenario
