#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "scenario.h"

namespace scenario {
namespace {

void pause_for(double seconds) {
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

struct FaultyData : lockstep::TensorDataset {
  FaultyData(const Knobs& given, const lockstep::Sample& rows)
      : TensorDataset(rows.input, rows.target), knobs(given) {}
  [[nodiscard]] lockstep::Sample get(std::int64_t index, lockstep::Random& random) const override {
    if (index == 11 && knobs.variant == "loader") throw std::runtime_error("the disk is on fire");
    if (index == 11 && knobs.variant == "slow-loader") pause_for(knobs.seconds);
    return TensorDataset::get(index, random);
  }
  const Knobs& knobs;
};

/// Does what `variant` names at one rank and step.
struct Faulty : Net {
  explicit Faulty(const Knobs& given) : knobs(given) {}

  torch::Tensor training_step(const Batch& batch) override {
    auto loss = Net::training_step(batch);
    const std::string& kind = knobs.variant;
    if (kind == "huge-gradient") {  // Finite on each rank, but not in the sum.
      const auto zero = [&] { return (head->bias - head->bias.detach()).sum() * 2e38; };
      return loss + zero() + zero();
    }
    if (kind == "slow-rank" && trainer().global_rank() == knobs.rank) pause_for(knobs.seconds);
    if (!is_the_moment(knobs)) return loss;
    if (kind == "throw" || (kind == "throw-once" && first_time()))
      throw std::runtime_error("out of cheese");
    if (kind == "kill-once" && first_time()) (void)std::raise(SIGKILL);
    if (kind == "shape") return torch::mm(batch.input, batch.target);
    if (kind == "exit") std::exit(3);
    if (kind == "barrier") trainer().barrier();
    if (kind == "stop") trainer().request_stop();
    if (kind == "save") trainer().save_checkpoint();
    if (kind == "save-as") trainer().save_checkpoint("elsewhere");
    if (kind == "skip") return {};
    if (kind == "constant") return torch::zeros({});
    if (kind == "nan") return loss * NAN;
    if (kind == "nan-gradient") return loss + (head->bias - head->bias.detach()).abs().sqrt().sum();
    if (kind.starts_with("signal-")) (void)std::raise(std::stoi(kind.substr(7)));
    return loss;
  }

  void validation_step(const Batch& batch) override {
    if (knobs.variant == "slow-validation" && trainer().global_rank() == knobs.rank) {
      pause_for(knobs.seconds);
    }
    Net::validation_step(batch);
  }

  void on_train_batch_end() override {
    if (knobs.variant == "slow") pause_for(knobs.seconds);
    if (knobs.variant == "overflow" && trainer().global_step() == knobs.step) {
      head->bias.data().fill_(INFINITY);
    }
  }

  static bool first_time() { return !std::filesystem::exists("failed") && std::ofstream("failed"); }

  const Knobs& knobs;
};

void fault(Trainer& trainer, const Knobs& knobs) {
  Faulty net(knobs);
  FaultyData data(knobs, regression_rows(knobs.samples));
  auto validation = regression_data(24);
  const bool mine = trainer.global_rank() == knobs.rank;
  if (knobs.variant == "slow-outside" && mine) pause_for(knobs.seconds);
  trainer.fit(net, data, validation);
  if (knobs.variant == "last-barrier" && mine) trainer.barrier();
}

void no_parameters(Trainer& trainer, const Knobs&) {
  struct Unregistered : lockstep::Module {
    torch::nn::Linear layer{4, 1};
    lockstep::Optimization configure_optimizers() override { return lockstep::SGD{}; }
  } net;
  auto data = regression_data(8);
  trainer.fit(net, data);
}

}  // namespace

Scenarios fault_scenarios() { return {{"fault", fault}, {"no-parameters", no_parameters}}; }

}  // namespace scenario
