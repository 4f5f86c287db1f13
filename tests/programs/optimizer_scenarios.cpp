#include "scenario.h"

namespace scenario {
namespace {

using namespace lockstep;

/// Gradients that follow a formula, which test_optimizers.py gives to Python's PyTorch too.
/// `sometimes` has one on odd steps alone, and `never` none.
struct GivenGradients : Module {
  explicit GivenGradients(std::string kind) : variant(std::move(kind)) {}

  torch::Tensor add(const std::string& name, std::int64_t size) {
    return register_parameter(name, torch::arange(size, torch::kDouble).cos().to(torch::kFloat));
  }
  torch::Tensor term(const torch::Tensor& parameter) {
    const auto angle = torch::arange(parameter.numel(), torch::kDouble) + trainer().global_step();
    return (parameter * angle.sin().to(torch::kFloat)).sum();
  }
  torch::Tensor training_step(const Batch&) override {
    auto loss = term(large) + term(small);
    return trainer().global_step() % 2 == 1 ? loss + term(sometimes) : loss;
  }

  Optimization configure_optimizers() override {
    const std::vector<ParameterGroup> groups{
        {.parameters = {small}, .lr = 0.03, .weight_decay = 0}};
    const SGD sgd{.lr = 0.1};
    if (variant == "momentum")
      return SGD{.lr = 0.1, .momentum = 0.9, .dampening = 0.1, .weight_decay = 0.01};
    if (variant == "nesterov") return SGD{.lr = 0.1, .momentum = 0.9, .nesterov = true};
    if (variant == "adam") return Adam{.lr = 0.01, .weight_decay = 0.1};
    if (variant == "adamw")
      return {AdamW{.lr = 0.01, .beta1 = 0.8, .weight_decay = 0.1}, {}, groups};
    if (variant == "step") return {sgd, {StepSchedule{2, 0.5}}};
    if (variant == "cosine") return {sgd, {WarmupSchedule{4}, CosineSchedule{}}};
    if (variant == "rmsprop") {
      return {std::make_shared<torch::optim::RMSprop>(parameters(), 0.01),
              {StepSchedule{7, 0.5, Interval::kStep}}};
    }
    return sgd;
  }

  std::string variant;
  torch::Tensor large = add("large", 1001);
  torch::Tensor sometimes = add("sometimes", 70);
  torch::Tensor never = add("never", 5);
  torch::Tensor small = add("small", 3);
};

void given_gradients(Trainer& trainer, const Knobs& knobs) {
  GivenGradients net(knobs.variant);
  auto data = regression_data(20);
  trainer.fit(net, data);
}

/// Has a layer that nothing uses, a frozen one, one that only some samples use on odd steps, two
/// pairs of tied weights, a sparse gradient, a double, and enough weights for several buckets.
struct Irregular : Net {
  Irregular() {
    frozen->weight.requires_grad_(false);
    tied->weight.set_data(hidden->weight);
    register_parameter("twice", head->weight);
  }
  torch::Tensor training_step(const Batch& batch) override {
    const auto& x = batch.input;
    auto y = forward(x) + head(tied(x).tanh()) + frozen(x) +
             table(x.select(1, 0).gt(0).to(torch::kLong));
    y = y + narrow(wide(x).tanh()) / 10 + precise.to(torch::kFloat);
    const auto chosen = torch::tensor(batch.indices).remainder(4).ge(2).unsqueeze(1);
    if (trainer().global_step() % 2 == 1 && chosen.any().item<bool>()) y = y + rare(x) * chosen;
    return torch::mse_loss(y, batch.target);
  }
  Optimization configure_optimizers() override {
    return SGD{.lr = 0.002, .momentum = 0.9, .weight_decay = 0.1};
  }

  torch::nn::Linear layer(const std::string& name, std::int64_t in, std::int64_t out) {
    return register_module(name, torch::nn::Linear(in, out));
  }
  torch::nn::Linear unused = layer("unused", 4, 1);
  torch::nn::Linear frozen = layer("frozen", 4, 1);
  torch::nn::Linear rare = layer("rare", 4, 1);
  torch::nn::Linear tied = layer("tied", 4, 8);
  torch::nn::Embedding table = register_module(
      "table", torch::nn::Embedding(torch::nn::EmbeddingOptions(2, 1).sparse(true)));
  torch::nn::Linear wide = layer("wide", 4, 60000);
  torch::nn::Linear narrow = layer("narrow", 60000, 1);
  torch::Tensor precise = register_parameter("precise", torch::zeros({1}, torch::kDouble));
};

void irregular(Trainer& trainer, const Knobs&) {
  Irregular net;
  if (trainer.is_global_zero()) save_weights(net, "first.safetensors");
  auto data = regression_data(24);
  trainer.fit(net, data);
  save_weights(net, c10::str("rank", trainer.global_rank(), ".safetensors"));
}

/// Its first layer is frozen until the second epoch.
struct Thawing : Net {
  Thawing() { hidden->weight.requires_grad_(false); }
  void on_train_epoch_start() override {
    if (trainer().current_epoch() == 1) hidden->weight.requires_grad_(true);
  }
  Optimization configure_optimizers() override { return Adam{.lr = 0.01, .weight_decay = 0.1}; }
};

void thawing(Trainer& trainer, const Knobs&) {
  Thawing net;
  if (trainer.is_global_zero()) save_weights(net, "first.safetensors");
  auto data = regression_data(24);
  trainer.fit(net, data);
}

}  // namespace

Scenarios optimizer_scenarios() {
  return {{"given-gradients", given_gradients}, {"irregular", irregular}, {"thawing", thawing}};
}

}  // namespace scenario
