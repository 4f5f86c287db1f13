#pragma once
#include <torch/nn/module.h>

#include <utility>
#include <vector>

namespace lockstep {

/// Puts modules in eval mode, and then gives each submodule back the mode that it had.
class EvalModeGuard {
 public:
  EvalModeGuard() = default;
  EvalModeGuard(const EvalModeGuard&) = delete;
  EvalModeGuard& operator=(const EvalModeGuard&) = delete;
  ~EvalModeGuard() {
    for (const auto& [module, training] : modes_) module->train(training);  // Parents come first.
  }

  void add(torch::nn::Module& module) {
    modes_.emplace_back(&module, module.is_training());
    for (const auto& below : module.modules(/*include_self=*/false)) {
      modes_.emplace_back(below.get(), below->is_training());
    }
    module.eval();
  }

 private:
  std::vector<std::pair<torch::nn::Module*, bool>> modes_;
};

}  // namespace lockstep
