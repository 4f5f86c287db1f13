#include "scenario.h"

namespace scenario {
namespace {

using namespace lockstep;
namespace nn = torch::nn;

void fit_on_rows(Trainer& trainer, Module& net, const Knobs& knobs) {
  if (trainer.is_global_zero()) save_weights(net, "first.safetensors");
  auto data = regression_data(knobs.samples);
  trainer.fit(net, data);
}

/// From one sample, `flat` and `untracked` get one value a channel, and the other norms several.
struct MixedNorms : Net {
  torch::Tensor forward(const torch::Tensor& x) override {
    frozen->eval();
    const auto y = (flat(hidden(x)) + untracked(hidden(x))).view({-1, 2, 2, 2});
    return head((spatial(y) + cumulative(y.tanh()) + frozen(y)).flatten(1));
  }
  Optimization configure_optimizers() override { return SGD{.lr = 0.005}; }
  nn::BatchNorm1d flat = register_module("flat", nn::BatchNorm1d(8));
  nn::BatchNorm1d untracked = register_module(
      "untracked", nn::BatchNorm1d(nn::BatchNorm1dOptions(8).track_running_stats(false)));
  nn::BatchNorm2d spatial = register_module("spatial", nn::BatchNorm2d(2));
  nn::BatchNorm2d cumulative = register_module(
      "cumulative", nn::BatchNorm2d(nn::BatchNorm2dOptions(2).momentum(std::nullopt)));
  nn::BatchNorm2d frozen = register_module("frozen", nn::BatchNorm2d(2));
};

void mixed_norms(Trainer& trainer, const Knobs& knobs) {
  MixedNorms net;
  fit_on_rows(trainer, net, knobs);
}

/// Changes its weights outside the optimizer, in the way that the variant names.
struct Rewriting : Net {
  explicit Rewriting(Knobs given) : knobs(std::move(given)) {}
  torch::Tensor training_step(const Batch& batch) override {
    const bool has_begun = trainer().global_step() + 1 >= knobs.step;
    table->options.max_norm(knobs.variant == "max-norm" && has_begun ? std::optional(0.5)
                                                                     : std::nullopt);
    if (knobs.variant == "clamp") hidden->weight.detach().clamp_(-0.2, 0.2);
    const auto y = hidden(batch.input) + table->forward(torch::tensor(batch.indices));
    return torch::mse_loss(head(y.tanh()), batch.target);
  }
  void on_train_batch_end() override {
    const bool strikes =
        trainer().global_rank() == knobs.rank && trainer().global_step() == knobs.step;
    if (knobs.variant == "flipped-bit" && strikes) {
      head->weight.data().view(torch::kInt)[0][0].bitwise_xor_(1 << 10);
    }
  }
  Knobs knobs;
  std::shared_ptr<Sharded<nn::EmbeddingImpl>> table =
      register_module("table", std::make_shared<Sharded<nn::EmbeddingImpl>>(64, 8));
};

void rewriting(Trainer& trainer, const Knobs& knobs) {
  Rewriting net(knobs);
  fit_on_rows(trainer, net, knobs);
}

/// Draws from the global generator for a few samples, none of them in a first batch.
struct RareDraws : Dataset {
  [[nodiscard]] std::int64_t size() const override { return 40; }
  [[nodiscard]] Sample get(std::int64_t index, Random& /*random*/) const override {
    auto x = rows.input[index];
    if (index >= 8 && index % 3 == 0) {
      if (seeds_it) torch::manual_seed(index);
      x = torch::dropout(x + torch::randn({4}), 0.5, true).index({torch::randperm(4)});
      x = x + torch::randint(3, {4}) + torch::rand_like(x);
    }
    return {x, rows.target[index]};
  }
  Sample rows = regression_rows(40);
  bool seeds_it = false;
};

struct WithDropout : Net {
  torch::Tensor forward(const torch::Tensor& x) override {
    return head(torch::dropout(hidden(x), 0.5, is_training()));
  }
};

void rare_draws(Trainer& trainer, const Knobs& knobs) {
  WithDropout net;
  RareDraws data;
  data.seeds_it = knobs.variant == "seeds-it";
  trainer.fit(net, data, data);
}

struct Recurrent : Net {
  torch::Tensor forward(const torch::Tensor& x) override {
    const auto steps = x.t().unsqueeze(2);
    return head((std::get<0>(lstm(steps)) + std::get<0>(gru(steps)) + std::get<0>(rnn(steps)))[-1]);
  }
  nn::LSTM lstm = register_module("lstm", nn::LSTM(nn::LSTMOptions(1, 8).num_layers(2)));
  nn::GRU gru = register_module("gru", nn::GRU(1, 8));
  nn::RNN rnn = register_module("rnn", nn::RNN(1, 8));
  torch::Tensor training_step(const Batch& batch) override { return loss(batch) / 16; }
};

void recurrent(Trainer& trainer, const Knobs& knobs) {
  Recurrent net;
  fit_on_rows(trainer, net, knobs);
  auto data = regression_data(8);
  trainer.validate(net, data);
}

struct Gathering : Net {
  torch::Tensor training_step(const Batch& batch) override {
    const auto rows = gather_batch(forward(batch.input));
    tell(trainer(), "rows", torch::tensor(rows.size(0)));
    return torch::mse_loss(rows, gather_batch(batch.target));
  }
};

void second_trainer(Trainer& trainer, const Knobs& knobs) {
  std::make_unique<Trainer>(trainer.options()).reset();
  Gathering net;
  fit_on_rows(trainer, net, knobs);
}

}  // namespace

Scenarios numeric_scenarios() {
  return {{"mixed-norms", mixed_norms},
          {"rewriting", rewriting},
          {"rare-draws", rare_draws},
          {"recurrent", recurrent},
          {"second-trainer", second_trainer}};
}

}  // namespace scenario
