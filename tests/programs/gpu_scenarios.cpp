#include "scenario.h"

namespace scenario {
namespace {

using namespace lockstep;

/// Mistakes that only a GPU shows.
struct Misplaced : Net {
  explicit Misplaced(Knobs given) : knobs(std::move(given)) {}
  torch::Tensor training_step(const Batch& batch) override {
    if (knobs.variant == "unmoved") return loss(batch) + (batch.input * torch::ones({4})).sum();
    if (knobs.variant == "read") return loss(batch) * *batch.input.data_ptr<float>();
    const auto labels = torch::full({batch.size()}, is_the_moment(knobs) ? 8 : 0,
                                    batch.input.options().dtype(torch::kLong));
    return torch::cross_entropy_loss(hidden(batch.input), labels);
  }
  Knobs knobs;
};

/// `step` parameters and buffers of each of two types, which cost the model itself no launches.
struct ManyTensors : Module {
  explicit ManyTensors(std::int64_t count) {
    for (std::int64_t i = 0; i < count; ++i) {
      weights.push_back(register_parameter(c10::str("weight", i), torch::ones({4})));
      register_parameter(c10::str("unused", i), torch::ones({4}));
      register_buffer(c10::str("real", i), torch::ones({4}));
      register_buffer(c10::str("count", i), torch::ones({}, torch::kLong));
    }
  }
  torch::Tensor training_step(const Batch& batch) override {
    return torch::stack(weights).mm(batch.input.t()).square().mean();
  }
  Optimization configure_optimizers() override { return Adam{}; }
  std::vector<torch::Tensor> weights;
};

/// Fills a first bucket while the backward pass has layers to go.
struct TwoBuckets : Net {
  torch::Tensor forward(const torch::Tensor& x) override {
    return wide(hidden(x).repeat({1, 64})).mean(1, true);
  }
  torch::nn::Linear wide = register_module("wide", torch::nn::Linear(512, 512));
};

/// A megabyte a sample.
struct LongRows : Net {
  torch::Tensor predict_step(const Batch& batch) override {
    return batch.input.repeat({1, 1 << 16});
  }
};

template <typename Model>
void fit_new(Trainer& trainer, Model model) {
  auto data = regression_data(400);
  trainer.fit(model, data);
}

}  // namespace

Scenarios gpu_scenarios() {
  return {{"misplaced",
           [](Trainer& trainer, const Knobs& knobs) { fit_new(trainer, Misplaced(knobs)); }},
          {"many-tensors",
           [](Trainer& trainer, const Knobs& knobs) { fit_new(trainer, ManyTensors(knobs.step)); }},
          {"two-buckets", [](Trainer& trainer, const Knobs&) { fit_new(trainer, TwoBuckets()); }},
          {"kernel-options",
           [](Trainer& trainer, const Knobs&) {
             const bool allows_tf32 = at::globalContext().allowTF32CuBLAS();
             tell(trainer, "settings",
                  torch::tensor({int{allows_tf32}, int{at::globalContext().benchmarkCuDNN()}}));
           }},
          {"long-rows", [](Trainer& trainer, const Knobs& knobs) {
             LongRows model;
             auto data = regression_data(knobs.samples);
             tell(trainer, "rows", torch::tensor(trainer.predict(model, data).size(0)));
           }}};
}

}  // namespace scenario
