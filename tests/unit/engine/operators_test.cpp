// Each operator, with its gradients, against LibTorch's own in float64, which no kernel here takes.
#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/TensorOperators.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/batch_norm.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/max_pool2d.h>
#include <ATen/ops/randn.h>
#include <gtest/gtest.h>
#include <torch/csrc/autograd/autograd.h>

#include <random>

#include "engine/kernels/kernels.h"

namespace lockstep {
namespace {

using Tensors = std::vector<at::Tensor>;
using Operator = std::function<Tensors(const Tensors&)>;

/// The operator's results, and then the gradients of the first.
Tensors results_in(at::ScalarType type, const Operator& call, const Tensors& given) {
  Tensors inputs;
  for (const at::Tensor& tensor : given) {
    const bool stays_wide = type == at::kBFloat16 && tensor.dim() == 1 && given.size() == 5;
    inputs.push_back(tensor.to(stays_wide ? at::kFloat : type, false, true).requires_grad_());
  }
  Tensors results = call(inputs);
  at::manual_seed(1);
  const at::Tensor upstream = at::randn(results[0].sizes()).to(at::kBFloat16).to(type);
  inputs.resize(std::min<std::size_t>(inputs.size(), 3));
  for (const at::Tensor& gradient : torch::autograd::grad({results[0]}, inputs, {upstream})) {
    results.push_back(gradient);
  }
  return results;
}

class Kernels : public ::testing::Test {
 protected:
  Kernels() {
    kernels::install();
    at::manual_seed(0);
  }

  std::int64_t pick(int least, int most) {
    return std::uniform_int_distribution(least, most)(random_);
  }

  /// Values that every type holds exactly.
  static at::Tensor values(at::IntArrayRef sizes) {
    const at::Tensor tensor = at::randn(sizes).to(at::kBFloat16).to(at::kFloat);
    return sizes.size() == 4 ? tensor.contiguous(at::MemoryFormat::ChannelsLast) : tensor;
  }

  void expect_as_libtorch(const Operator& call, const Tensors& inputs) {
    SCOPED_TRACE(c10::str(inputs[0].sizes(), inputs.back().sizes()));
    at::set_num_threads(static_cast<int>(pick(1, 2)));
    const Tensors expected = results_in(at::kDouble, call, inputs);
    for (const auto& [type, tolerance] : {std::pair(at::kFloat, 2e-5), {at::kBFloat16, 3e-2}}) {
      const Tensors results = results_in(type, call, inputs);
      for (std::size_t i = 0; i < expected.size(); ++i) {
        ASSERT_EQ(results[i].sizes(), expected[i].sizes());
        EXPECT_LE((results[i] - expected[i]).abs().max().item<double>(),
                  tolerance * expected[i].abs().max().item<double>())
            << type << " result " << i;
      }
    }
  }

 private:
  std::mt19937 random_{20};  // NOLINT(bugprone-random-generator-seed): cases must repeat.
};

TEST_F(Kernels, Linear) {
  for (int round = 0; round < 6; ++round) {
    const std::int64_t inputs = pick(100, 200);
    const std::int64_t outputs = pick(100, 200);
    expect_as_libtorch(
        [](const Tensors& x) { return Tensors{at::linear(x[0], x[1], x[2])}; },
        {values({pick(1, 300), inputs}), values({outputs, inputs}), values({outputs})});
  }
}

TEST_F(Kernels, Convolution) {
  for (int round = 0; round < 30; ++round) {
    const std::int64_t channels = pick(30, 50);
    const std::int64_t outputs = pick(20, 70);
    const std::array stride{pick(1, 2), pick(1, 3)};
    const std::array padding{pick(0, 2), pick(0, 1)};
    expect_as_libtorch(
        [&](const Tensors& x) {
          return Tensors{at::conv2d(x[0], x[1], x[2], stride, padding).mul_(2)};
        },
        {values({pick(1, 4), channels, pick(3, 6), pick(3, 6)}),
         values({outputs, channels, pick(1, 3), pick(1, 3)}), values({outputs})});
  }
}

TEST_F(Kernels, ThreeByThreeConvolutionWithEitherGradientAlone) {
  for (int round = 0; round < 18; ++round) {
    const std::int64_t channels = 16 * pick(2, 7);
    const std::int64_t outputs = 16 * pick(2, 7);
    const std::array padding{pick(0, 2), pick(0, 3)};
    const at::Tensor images = values({2 * pick(2, 5), channels, pick(10, 15), pick(10, 15)});
    const at::Tensor weight = values({outputs, channels, 3, 3});
    const auto convolve = [&](const at::Tensor& x, const at::Tensor& w, const at::Tensor& bias) {
      return Tensors{at::conv2d(x, w, bias, 1, padding)};
    };
    if (round % 3 == 0) {
      expect_as_libtorch(
          [&](const Tensors& x) { return convolve(x[0], x[1], x[2]); },
          {round % 2 == 0 ? images : images.contiguous(), weight, values({outputs})});
    } else if (round % 3 == 1) {
      expect_as_libtorch(
          [&](const Tensors& x) { return convolve(x[0], weight.to(x[0].dtype()), {}); }, {images});
    } else {
      expect_as_libtorch(
          [&](const Tensors& x) { return convolve(images.to(x[0].dtype()), x[0], {}); }, {weight});
    }
  }
}

TEST_F(Kernels, AutocastDoesNotReachIntoAConvolutionsBackwardPass) {
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16, at::kHalf}) {
    const Tensors inputs{values({2, 64, 4, 4}).to(type).requires_grad_(),
                         values({64, 64, 3, 3}).to(type).requires_grad_()};
    const at::Tensor output = at::conv2d(inputs[0], inputs[1], {}, 1, 1);
    const auto gradients = [&] { return torch::autograd::grad({output}, inputs, {output}, true); };
    const Tensors expected = gradients();
    at::autocast::set_autocast_enabled(at::kCPU, true);
    const Tensors results = gradients();
    at::autocast::set_autocast_enabled(at::kCPU, false);
    EXPECT_TRUE(results[0].equal(expected[0]) && results[1].equal(expected[1])) << type;
  }
}

TEST_F(Kernels, FirstConvolution) {
  for (int round = 0; round < 24; ++round) {
    const std::int64_t channels = pick(1, 4);
    const std::int64_t outputs = 16 * pick(1, 7);
    const std::array stride{pick(1, 2), pick(1, 3)};
    const std::array padding{pick(0, 3), pick(0, 1)};
    const at::Tensor images = values({2 * pick(1, 3), channels, pick(8, 30), pick(8, 30)});
    expect_as_libtorch(
        [&](const Tensors& x) {
          return Tensors{at::conv2d(images.to(x[0].dtype()), x[0], x[1], stride, padding)};
        },
        {values({outputs, channels, pick(2, 8), pick(2, 8)}), values({outputs})});
  }
}

TEST_F(Kernels, BatchOfProducts) {
  expect_as_libtorch([](const Tensors& x) { return Tensors{at::bmm(x[0], x[1].mT())}; },
                     {values({3, 20, 40}), values({3, 30, 40})});
}

TEST_F(Kernels, BatchNormAlsoFarFromZero) {
  for (int round = 0; round < 12; ++round) {
    const std::int64_t channels = pick(16, 70);
    const at::Tensor images = values({pick(2, 9), channels, pick(2, 30), pick(2, 30)});
    expect_as_libtorch(
        [](const Tensors& x) {
          const at::Tensor mean = x[3].detach();
          const at::Tensor variance = x[4].detach();
          return Tensors{at::batch_norm(x[0], x[1], x[2], mean, variance, true, 0.3, 1e-5, false),
                         mean, variance};
        },
        {(images + 40 * (round % 2)).to(at::kBFloat16), values({channels}), values({channels}),
         values({channels}), values({channels})});
  }
}

TEST_F(Kernels, MaxPoolWithTies) {
  for (int round = 0; round < 30; ++round) {
    const std::array window{pick(2, 3), pick(2, 4)};
    const std::array stride{pick(1, 3), pick(1, 2)};
    const std::int64_t padding = pick(0, 1);
    expect_as_libtorch(
        [&](const Tensors& x) { return Tensors{at::max_pool2d(x[0], window, stride, padding)}; },
        {values({pick(1, 3), pick(16, 40), pick(4, 9), pick(4, 9)}).relu()});
  }
}

TEST_F(Kernels, MaxPoolKeepsNan) {
  const at::Tensor images = values({1, 16, 2, 2});
  images[0][3][0][1].fill_(NAN);
  EXPECT_EQ(at::max_pool2d(images, 2).isnan().flatten().nonzero().item<int>(), 3);
}

}  // namespace
}  // namespace lockstep
