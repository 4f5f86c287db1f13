#include <csignal>

#include "scenario.h"

namespace scenario {
namespace {

using namespace lockstep;

/// Noisy rows. It tells which it is asked for.
struct Augmented : Dataset {
  Augmented(Trainer& given, std::int64_t count) : trainer(given), rows(regression_rows(count)) {}
  [[nodiscard]] std::int64_t size() const override { return rows.input.size(0); }
  [[nodiscard]] Sample get(std::int64_t index, Random& random) const override {
    tell(trainer, "read", torch::scalar_tensor(index));
    return {rows.input[index] + random.normal() / 10, rows.target[index]};
  }
  Trainer& trainer;
  Sample rows;
};

/// 19 random samples on rank 0, and 3 fewer on each further rank.
struct Noise : Stream {
  explicit Noise(bool can_seek) : seeks(can_seek) {}
  void start(std::int64_t, int rank, int) override { left = 19 - 3 * rank; }
  std::optional<Sample> next(Random& random) override {
    if (left == 0) return std::nullopt;
    return Sample{torch::randn({4}, random.generator()), torch::full({1}, 0.1 * left--)};
  }
  [[nodiscard]] std::optional<std::string> position() const override {
    return seeks ? std::optional(std::to_string(left)) : std::nullopt;
  }
  void seek(const std::string& position) override { left = std::stoi(position); }
  bool seeks;
  int left = 0;
};

/// Has every kind of state. It raises SIGTERM at the given step, or in the validation after it.
struct Stateful : Net {
  explicit Stateful(const Knobs& given) : knobs(given) {}

  torch::Tensor forward(const torch::Tensor& x) override {
    return head(torch::dropout(norm(hidden(x)), 0.2, is_training())) * gain + tilt;
  }
  torch::Tensor training_step(const Batch& batch) override {
    if (is_the_moment(knobs) && knobs.variant != "in-validation") (void)std::raise(SIGTERM);
    auto value = loss(batch);
    log("train_loss", value, {.on_step = true, .on_epoch = true});
    collect("target", batch.target);
    return value;
  }
  void validation_step(const Batch& batch) override {
    if (knobs.variant == "in-validation" && knobs.step > 0 && trainer().global_step() == knobs.step)
      (void)std::raise(SIGTERM);
    Net::validation_step(batch);
    log("steady", 1);
  }
  void on_fit_start() override { hidden->bias.requires_grad_(false); }
  void on_train_epoch_start() override {
    gain *= 0.99;
    tilt = torch::rand({}).item<double>() / 10;
    if (trainer().current_epoch() == 1) hidden->bias.requires_grad_(true);
  }
  // As a callback that validates with averaged weights does.
  void on_validation_epoch_start() override {
    head->bias.data().neg_();
    gain = -gain;
  }
  void on_validation_end() override { on_validation_epoch_start(); }
  void teardown(Stage) override { TORCH_CHECK(trainer().learning_rates().empty()); }
  void on_train_batch_end() override { gain += torch::rand({}).item<double>() / 1000; }
  void on_train_epoch_end() override { log("target_median", collected("target").median()); }
  void on_save_checkpoint(State& state) override { state.set("gain", gain); }
  void on_load_checkpoint(const State& state) override { gain = state.real("gain"); }

  Optimization configure_optimizers() override {
    const std::vector<Schedule> schedules{
        StepSchedule{1, 0.8},
        PlateauSchedule{.monitor = "steady", .mode = "min", .factor = 0.5, .patience = 1}};
    if (!knobs.variant.starts_with("torch")) return {AdamW{.lr = 0.02}, schedules};
    auto rest = norm->parameters();
    for (const auto& tensor : head->parameters()) rest.push_back(tensor);
    if (knobs.variant == "torch-reordered") std::ranges::reverse(rest);
    using Options = torch::optim::AdamOptions;
    const std::vector<torch::optim::OptimizerParamGroup> groups{
        {hidden->parameters(), std::make_unique<Options>(Options(0.03).weight_decay(0.1))},
        {rest, std::make_unique<Options>(0.01)}};
    return {std::make_shared<torch::optim::Adam>(groups), schedules};
  }

  const Knobs& knobs;
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(8));
  double gain = 1;
  double tilt = 0;  // Not saved: it follows from the epoch.
};

void stateful(Trainer& trainer, const Knobs& knobs) {
  Stateful net(knobs);
  Augmented rows(trainer, knobs.samples);
  Noise noise(knobs.variant == "seeking-stream");
  auto validation = regression_data(21);
  trainer.add_callback(LearningRateMonitor());
  trainer.add_callback(EarlyStopping({.monitor = "steady", .mode = "min", .patience = 7}));
  trainer.fit(net, knobs.variant.ends_with("stream") ? Sources(noise) : Sources(rows), validation);
}

/// Two fits, then the first one's checkpoints again.
void several_calls(Trainer& trainer, const Knobs& knobs) {
  auto data = regression_data(knobs.samples);
  Net first;
  const FitResult result = trainer.fit(first, data, data);
  Net second;
  tell(trainer, "best_loss",
       torch::scalar_tensor(trainer.validate(second, data, "best").at("val_loss"), torch::kDouble));
  tell(trainer, "last", result.last_checkpoint.string());
  tell(trainer, "draw", torch::rand({}));
  TrainerOptions options = trainer.options();
  options.seed.reset();
  Trainer another(options);
  tell(trainer, "second_seed",
       torch::scalar_tensor(another.options().seed.value_or(-1), torch::kLong));
  another.fit(second, data);
}

/// Does, in hooks, what `variant` names.
void meddling(Trainer& trainer, const Knobs& knobs) {
  struct Meddler : Net {
    torch::Tensor training_step(const Batch& batch) override {
      const bool spoilt = variant == "skip-nan" && trainer().global_step() == 2;
      auto value =
          torch::mse_loss(forward(norm(spoilt ? batch.input * NAN : batch.input)), batch.target);
      log("level", 1, {.on_step = false, .on_epoch = true});
      return spoilt ? torch::Tensor() : value;
    }
    void on_before_optimizer_step() override {
      if (variant == "in-place") head->weight.grad().mul_(2);
      if (variant == "replace") head->weight.mutable_grad() = head->weight.grad() * 2;
    }
    void on_train_batch_end() override {
      if (variant == "in-place") head->weight.data().mul_(0.9);
      if (variant == "replace") head->weight.set_data(head->weight.detach() * 0.9);
    }
    void on_train_end() override {
      if (variant == "save" && trainer().global_rank() == 1) trainer().save_checkpoint("at-end");
    }
    std::string variant;
    torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(4));
  } net;
  net.variant = knobs.variant;
  auto data = regression_data(knobs.samples);
  if (knobs.variant == "level")
    trainer.add_callback(EarlyStopping({.monitor = "level", .mode = "min", .patience = 1}));
  if (knobs.variant == "validate-first") trainer.validate(net, data);
  trainer.fit(net, data, data);
  if (knobs.variant == "twice") trainer.fit(net, data, data);
}

/// Logs --monitor, which rises with every epoch. --at-step is the patience of an early stop, if
/// any.
void rising(Trainer& trainer, const Knobs& knobs) {
  struct Rising : Net {
    void validation_step(const Batch& batch) override {
      Net::validation_step(batch);
      log(trainer().options().monitor, 0.1 * static_cast<double>(trainer().current_epoch() + 1));
    }
    Optimization configure_optimizers() override {
      const TrainerOptions& options = trainer().options();
      return {SGD{.lr = 0.1}, {PlateauSchedule{options.monitor, options.monitor_mode, 0.5, 0}}};
    }
  } net;
  auto data = regression_data(knobs.samples);
  trainer.add_callback(LearningRateMonitor());
  if (knobs.step > 0) {
    const TrainerOptions& options = trainer.options();
    trainer.add_callback(EarlyStopping({options.monitor, options.monitor_mode, knobs.step}));
  }
  trainer.fit(net, data, data);
}

struct Average : Callback {
  void on_save_checkpoint(State& state) override { state.set("count", 1); }
};
struct RenamedAverage : Average {};

/// What no flag records: --seconds is a torch optimizer's momentum, and --at-rank the size of the
/// validation set. The variant renames a callback or, if it is a URI, adds a secret.
void edited(Trainer& trainer, const Knobs& knobs) {
  struct WithMomentum : Net {
    Optimization configure_optimizers() override {
      return std::make_shared<torch::optim::SGD>(parameters(),
                                                 torch::optim::SGDOptions(0.1).momentum(momentum));
    }
    double momentum = 0;
  } net;
  net.momentum = knobs.seconds;
  if (knobs.variant == "renamed") {
    trainer.add_callback(RenamedAverage());
  } else {
    trainer.add_callback(Average());
  }
  if (knobs.variant.starts_with("postgres")) {
    trainer.save_hyperparameters({{"api_token", std::string("Correct-Horse-9")}});
  }
  auto data = regression_data(knobs.samples);
  auto validation = regression_data(knobs.rank);
  trainer.fit(net, data, validation);
}

/// Every rank throws at one step, and the program goes on with the model.
void caught(Trainer& trainer, const Knobs& knobs) {
  struct Thrower : Net {
    torch::Tensor forward(const torch::Tensor& x) override {
      return head(block->forward(hidden(x)));
    }
    void on_train_batch_end() override {
      if (trainer().global_step() == step) throw std::runtime_error("out of cheese");
    }
    void teardown(Stage) override { tell(trainer(), "teardown", block->weight.sum()); }
    std::shared_ptr<Sharded<torch::nn::LinearImpl>> block =
        register_module("block", std::make_shared<Sharded<torch::nn::LinearImpl>>(8, 8));
    std::int64_t step = 0;
  } net;
  net.step = knobs.step;
  auto data = regression_data(knobs.samples);
  try {
    trainer.fit(net, data);
  } catch (const std::runtime_error& error) {
    tell(trainer, "caught", error.what());
  }
  tell(trainer, trainer.validate(net, data));
}

}  // namespace

Scenarios resume_scenarios() {
  return {{"caught", caught},     {"edited", edited},     {"rising", rising},
          {"meddling", meddling}, {"stateful", stateful}, {"several-calls", several_calls}};
}

}  // namespace scenario
