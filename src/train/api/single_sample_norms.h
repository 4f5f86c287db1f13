#pragma once
#include <ATen/record_function.h>

#include <map>
#include <memory>
#include <vector>

namespace torch::nn {
class Module;
struct BatchNormOptions;
}  // namespace torch::nn

namespace lockstep {

/// A torch::nn batch norm in training mode throws on one value a channel before it calls the
/// operator, where BatchNormLayers could deal with it. This gets a module's layers past that check.
class SingleSampleNorms {
 public:
  explicit SingleSampleNorms(const torch::nn::Module& module);

  /// For the forward pass of a single sample, on this thread. The program still sees and sets the
  /// modes of layers with running statistics as usual.
  class Scope {
   public:
    explicit Scope(SingleSampleNorms& norms);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    SingleSampleNorms& norms_;
    at::CallbackHandle observer_ = 0;
    std::vector<bool> were_training_;  // Of the layers without running statistics.
  };

  /// Puts the layer that is on its way to the operator back in training mode. False if none is.
  bool end_forced_eval();

 private:
  struct Untracked {
    std::shared_ptr<torch::nn::Module> module;
    torch::nn::BatchNormOptions* options;
  };

  static std::unique_ptr<at::ObserverContext> force_eval(const at::RecordFunction& call);

  // By the TensorImpl of num_batches_tracked.
  std::map<const void*, std::shared_ptr<torch::nn::Module>> tracked_;
  std::vector<Untracked> untracked_;
  torch::nn::Module* forced_to_eval_ = nullptr;
};

}  // namespace lockstep
