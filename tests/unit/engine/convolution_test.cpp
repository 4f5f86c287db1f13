#include <ATen/autocast_mode.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/conv_transpose2d.h>

#include "engine/kernels_fixture.h"

namespace lockstep {
namespace {

struct Sliding {
  std::array<std::int64_t, 2> stride{1, 1}, padding{0, 0}, dilation{1, 1};
  std::int64_t groups = 1;

  Tensors operator()(const Tensors& x) const {
    return {at::conv2d(x[0], x[1], x[2], stride, padding, dilation, groups)};
  }
};

TEST_F(Kernels, Convolution) {
  for (int round = 0; round < 40; ++round) {
    const std::int64_t channels = pick(8, 140);
    const std::int64_t filters = pick(8, 140);
    expect_as_libtorch(Sliding{{pick(1, 2), pick(1, 3)}, {pick(0, 3), pick(0, 1)}, {pick(1, 2), 1}},
                       {laid_out({pick(1, 6), channels, pick(5, 12), pick(4, 12)}),
                        laid_out({filters, channels, pick(1, 3), pick(1, 4)}), values({filters})},
                       round % 2 == 0);
  }
}

TEST_F(Kernels, ConvolutionOfImagesSmallerThanItsWindow) {
  for (int round = 0; round < 12; ++round) {
    const std::int64_t channels = pick(32, 70);
    const std::int64_t filters = pick(20, 70);
    expect_as_libtorch(Sliding{.padding = {1, 2}},
                       {laid_out({pick(1, 9), channels, pick(1, 2), pick(1, 3)}),
                        laid_out({filters, channels, 3, 5}), values({filters})},
                       true);
  }
}

TEST_F(Kernels, OneByOneConvolution) {
  for (int round = 0; round < 20; ++round) {
    const std::int64_t channels = pick(8, 300);
    const std::int64_t filters = pick(8, 300);
    expect_as_libtorch(Sliding{.stride = {pick(1, 2), 1 + round % 4 / 3}},
                       {laid_out({pick(1, 8), channels, pick(1, 20), pick(1, 20)}),
                        laid_out({filters, channels, 1, 1}), values({filters})});
  }
}

TEST_F(Kernels, ThreeByThreeConvolutionWithEitherGradientAlone) {
  for (int round = 0; round < 24; ++round) {
    const std::int64_t channels = round % 2 == 0 ? 16 * pick(1, 5) : pick(16, 80);
    const std::int64_t filters = pick(16, 80);
    const Sliding convolve{.padding = {pick(0, 2), pick(0, 3)}};
    const at::Tensor images = laid_out({2 * pick(2, 3), channels, pick(10, 33), pick(10, 33)});
    const at::Tensor weight = laid_out({filters, channels, 3, 3});
    if (round % 3 == 0) {
      expect_as_libtorch(convolve, {images, weight, values({filters})});
    } else if (round % 3 == 1) {
      expect_as_libtorch(
          [&](const Tensors& x) { return convolve({x[0], weight.to(x[0].dtype()), {}}); },
          {images});
    } else {
      expect_as_libtorch(
          [&](const Tensors& x) { return convolve({images.to(x[0].dtype()), x[0], {}}); },
          {weight});
    }
  }
}

TEST_F(Kernels, FirstConvolution) {
  for (int round = 0; round < 24; ++round) {
    const std::int64_t channels = pick(1, 7);
    const std::int64_t filters = pick(8, 100);
    const Sliding convolve{{pick(1, 2), pick(1, 3)}, {pick(0, 3), pick(0, 1)}, {1, pick(1, 2)}};
    const at::Tensor images = laid_out({2 * pick(1, 3), channels, pick(8, 30), pick(15, 30)});
    expect_as_libtorch(
        [&](const Tensors& x) { return convolve({images.to(x[0].dtype()), x[0], x[1]}); },
        {laid_out({filters, channels, pick(1, 8), pick(2, 8)}), values({filters})});
  }
}

TEST_F(Kernels, DepthwiseConvolution) {
  for (int round = 0; round < 30; ++round) {
    const std::int64_t channels = pick(8, 200);
    expect_as_libtorch(
        Sliding{{pick(1, 2), pick(1, 3)}, {pick(0, 3), pick(0, 2)}, {1, pick(1, 2)}, channels},
        {laid_out({pick(1, 6), channels, pick(5, 14), pick(9, 14)}),
         laid_out({channels, 1, pick(1, 5), pick(1, 5)}), values({channels})});
  }
}

TEST_F(Kernels, TransposedConvolution) {
  for (int round = 0; round < 30; ++round) {
    const std::int64_t channels = pick(8, 70);
    const std::int64_t groups = round % 5 == 0 ? channels : 1;
    const std::int64_t outputs = groups > 1 ? channels : pick(1, 70);
    const bool is_plain = round % 4 == 0;  // So Winograd's method may take it.
    const std::array stride{is_plain ? 1 : pick(1, 3), is_plain ? 1 : pick(1, 2)};
    const std::array padding{pick(0, 1), pick(0, 2)};
    const std::array<std::int64_t, 2> more{pick(0, 2) % stride[0], 0};
    expect_as_libtorch(
        [&](const Tensors& x) {
          return Tensors{at::conv_transpose2d(x[0], x[1], x[2], stride, padding, more, groups)};
        },
        {laid_out({pick(1, 8), channels, pick(3, 16), pick(5, 16)}),
         laid_out({channels, outputs / groups, is_plain ? 3 : pick(1, 4), 3}), values({outputs})});
  }
}

TEST_F(Kernels, AConvolutionThatCountsAMaskIsExact) {
  const at::Tensor mask = values({4, 32, 32, 32}).fill_(1);
  mask.slice(2, 9, 23).slice(3, 9, 23).zero_();
  const at::Tensor ones = values({32, 32, 3, 3}).fill_(1);
  const at::Tensor exact = at::conv2d(mask.to(at::kDouble), ones.to(at::kDouble), {}, 1, 1);
  for (const bool is_parameter : {false, true}) {
    ones.set_requires_grad(is_parameter);
    EXPECT_TRUE(at::conv2d(mask, ones, {}, 1, 1).to(at::kDouble).equal(exact));
  }
}

// Activation checkpointing computes it first without a graph, and then with one.
TEST_F(Kernels, AConvolutionHasTheSameBitsWithAndWithoutAGraph) {
  const at::Tensor images = values({4, 32, 32, 32});
  const at::Tensor weight = values({32, 32, 3, 3});
  const at::Tensor without = at::conv2d(images, weight, {}, 1, 1);
  EXPECT_TRUE(at::conv2d(images.set_requires_grad(true), weight, {}, 1, 1).equal(without));
}

TEST_F(Kernels, AViewOfAConvolutionsResultAliasesIt) {
  const at::Tensor images = values({4, 32, 12, 12});
  const at::Tensor row = images.view({-1});
  const at::Tensor before = images.clone();
  const at::Tensor output =
      at::conv2d(images, values({32, 32, 3, 3}).requires_grad_(), {}, 1, 1).detach();
  output.view({4, -1})[1][145].fill_(7);
  EXPECT_EQ(output[1][1][0][1].item<float>(), 7);
  EXPECT_TRUE(images.equal(before));
  row[145].fill_(9);
  EXPECT_EQ(images[0][1][0][1].item<float>(), 9);
}

TEST_F(Kernels, AutocastDoesNotReachIntoAConvolutionsBackwardPass) {
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16, at::kHalf}) {
    const Tensors inputs{
        values({2, 64, 4, 4}).contiguous(at::MemoryFormat::ChannelsLast).to(type).requires_grad_(),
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

}  // namespace
}  // namespace lockstep
