#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <iomanip>
#include <sstream>

#include "scenario.h"

namespace scenario {
namespace {

void print(const Trainer& trainer, const std::string& name, const std::string& json) {
  const std::string line = c10::str('@', trainer.global_rank(), ' ', name, ' ', json, '\n');
  TORCH_CHECK(::write(STDOUT_FILENO, line.data(), line.size()) == std::ssize(line));
}

}  // namespace

void tell(const Trainer& trainer, const std::string& name, const torch::Tensor& values) {
  const auto reals = values.detach().to(torch::kDouble).flatten();
  std::ostringstream text;
  for (std::int64_t i = 0; i < reals.numel(); ++i) {
    text << (i > 0 ? "," : "") << std::setprecision(17) << reals[i].item<double>();
  }
  print(trainer, name, values.dim() == 0 ? text.str() : '[' + text.str() + ']');
}

void tell(const Trainer& trainer, const std::string& name, const std::string& text) {
  print(trainer, name, '"' + text + '"');
}

void tell(const Trainer& trainer, const lockstep::Metrics& metrics) {
  for (const auto& [name, value] : metrics) {
    tell(trainer, name, torch::scalar_tensor(value, torch::kDouble));
  }
}

lockstep::Sample regression_rows(std::int64_t count) {
  const auto x = (torch::arange(count * 4, torch::kDouble).square() * 0.37).sin().view({count, 4});
  return {x.to(torch::kFloat), x.sum(1, true).tanh().to(torch::kFloat)};
}

lockstep::TensorDataset regression_data(std::int64_t count) {
  const lockstep::Sample rows = regression_rows(count);
  return lockstep::TensorDataset(rows.input, rows.target);
}

}  // namespace scenario

int main(int argc, char** argv) {
  using namespace scenario;
  Scenarios all;
  for (auto some : {data_scenarios(), fault_scenarios(), gpu_scenarios(), logger_scenarios(),
                    metric_scenarios(), numeric_scenarios(), optimizer_scenarios(),
                    recipe_scenarios(), resume_scenarios(), strategy_scenarios()}) {
    all.merge(some);
  }
  std::string name;
  Knobs knobs;
  lockstep::Flags flags;
  flags.add("scenario", name, "Which one");
  flags.add("variant", knobs.variant, "Which kind").may_change_on_resume();
  flags.add("samples", knobs.samples, "How many").may_change_on_resume();
  flags.add("at-rank", knobs.rank, "Where").may_change_on_resume();
  flags.add("at-step", knobs.step, "When").may_change_on_resume();
  flags.add("seconds", knobs.seconds, "For how long").may_change_on_resume();
  const lockstep::TrainerOptions defaults{.max_epochs = 1,
                                          .global_batch_size = 4,
                                          .seed = 1,
                                          .threads = 1,
                                          .run_dir = "run",
                                          .enable_model_summary = false};
  const auto play = [&](Trainer& trainer) { all.at(name)(trainer, knobs); };
  const int status = lockstep::main(argc, argv, defaults, flags, play);
  if (knobs.variant != "second-main") {
    // LibTorch is slow to unload, and the examples show that a program can return from main.
    std::fflush(nullptr);
    std::_Exit(status);
  }
  // Should a rank ever start ranks of its own again, those must not go on to do so.
  if (std::getenv("IN_SECOND_MAIN") != nullptr) return 3;
  ::setenv("IN_SECOND_MAIN", "1", 1);
  return lockstep::main(argc, argv, defaults, flags, play);
}
