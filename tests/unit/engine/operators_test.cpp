#include <ATen/ops/batch_norm.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/max_pool2d.h>
#include <ATen/ops/max_pool2d_with_indices.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include "engine/kernels/gemm.h"
#include "engine/kernels_fixture.h"

namespace lockstep {
namespace {

// By itself, since only some processors send a linear layer to it.
TEST_F(Kernels, GemmWritesItsOwnPartAlone) {
  if (kernels::wide_loops() == nullptr) GTEST_SKIP() << "this processor has no AVX2";
  const auto matrix = [](const at::Tensor& one) {
    return kernels::Matrix{one.const_data_ptr<float>(), one.size(0), one.size(1), one.stride(0),
                           one.stride(1)};
  };
  for (int round = 0; round < 60; ++round) {
    const std::int64_t rows = pick(1, round % 10 == 0 ? 1700 : 60);
    const std::int64_t terms = pick(1, round % 2 == 0 ? 600 : 20);
    const std::int64_t columns = pick(1, round % 3 == 0 ? 20 : 500);
    const at::Tensor left = laid_out({rows, terms});
    const at::Tensor right = laid_out({terms, columns});
    const at::Tensor bias = values({columns});
    const at::Tensor out = values({rows + 1, columns + 3});
    const at::Tensor expected = out.to(at::kDouble);
    expected.slice(0, 0, rows).slice(1, 0, columns) =
        left.to(at::kDouble).mm(right.to(at::kDouble)) + bias;
    kernels::gemm(matrix(left), matrix(right), bias.const_data_ptr<float>(), out.data_ptr<float>(),
                  out.stride(0));
    EXPECT_LE((out - expected).abs().max().item<double>(), 1e-4) << left.sizes() << right.sizes();
  }
}

TEST_F(Kernels, Linear) {
  for (int round = 0; round < 20; ++round) {
    const std::int64_t inputs = pick(1, 300);
    const std::int64_t outputs = pick(1, 300);
    expect_as_libtorch(
        [](const Tensors& x) { return Tensors{at::linear(x[0], x[1], x[2])}; },
        {laid_out({pick(1, 400), inputs}), laid_out({outputs, inputs}), values({outputs})}, true);
  }
}

TEST_F(Kernels, BatchOfProducts) {
  for (int round = 0; round < 10; ++round) {
    const std::int64_t batch = pick(1, 6);
    const std::int64_t terms = pick(1, 70);
    expect_as_libtorch(
        [](const Tensors& x) { return Tensors{at::bmm(x[0], x[1])}; },
        {laid_out({batch, pick(1, 70), terms}), laid_out({batch, terms, pick(1, 70)})}, true);
  }
}

TEST_F(Kernels, BatchNormAlsoFarFromZero) {
  for (int round = 0; round < 30; ++round) {
    const std::int64_t channels = pick(1, 70);
    const int side = round % 3 == 0 ? 3 : 40;
    const at::Tensor images = values({pick(8, 11), channels, pick(1, side), pick(2, side)});
    const at::Tensor shifted = (images + 10 * (round % 2)).to(at::kBFloat16).to(at::kFloat);
    expect_as_libtorch(
        [](const Tensors& x) {
          const at::Tensor mean = x[3].detach();
          const at::Tensor variance = x[4].detach();
          return Tensors{at::batch_norm(x[0], x[1], x[2], mean, variance, true, 0.3, 1e-5, false),
                         mean, variance};
        },
        {in_any_layout(shifted), values({channels}), values({channels}), values({channels}),
         values({channels})},
        true);
  }
}

TEST_F(Kernels, MaxPoolWithTies) {
  for (int round = 0; round < 40; ++round) {
    const std::array window{pick(2, 3), pick(2, 4)};
    const std::array stride{pick(1, 3), pick(1, 2)};
    const std::int64_t padding = pick(0, 1);
    expect_as_libtorch(
        [&](const Tensors& x) {
          const auto [output, where] = at::max_pool2d_with_indices(x[0], window, stride, padding);
          return Tensors{output, where};
        },
        {in_any_layout(values({pick(1, 3), pick(16, 40), pick(4, 19), pick(4, 19)}).relu())}, true);
  }
}

TEST_F(Kernels, MaxPoolKeepsNan) {
  for (const auto format : {at::MemoryFormat::Contiguous, at::MemoryFormat::ChannelsLast}) {
    const at::Tensor images = values({1, 16, 2, 2}).contiguous(format);
    images[0][3][0][1].fill_(NAN);
    EXPECT_EQ(at::max_pool2d(images, 2).isnan().flatten().nonzero().item<int>(), 3);
  }
}

TEST_F(Kernels, LayerNorm) {
  for (int round = 0; round < 20; ++round) {
    const std::int64_t length = pick(8, round % 4 == 0 ? 2500 : 100);
    expect_as_libtorch(
        [&](const Tensors& x) { return Tensors{at::layer_norm(x[0], {length}, x[1], x[2])}; },
        {in_any_layout(values({pick(1, 9), pick(1, 40), length}) + 5 * (round % 2)),
         values({length}), values({length})});
  }
}

TEST_F(Kernels, LayerNormOfEqualValuesIsZero) {
  const at::Tensor ones = values({768}).fill_(1);
  for (const double value : {100.1, 12345.678, -1e9}) {
    const at::Tensor output = at::layer_norm(values({4, 768}).fill_(value), {768}, ones, ones * 0);
    EXPECT_EQ(output.abs().max().item<float>(), 0) << value;
  }
}

TEST_F(Kernels, AnOutlierCostsLayerNormNoPrecision) {
  const at::Tensor ones = values({4096}).fill_(1);
  for (const std::int64_t place : {0, 2048, 4095}) {
    const at::Tensor rows = values({4, 4096}).fill_(0.1);
    rows.select(1, place).fill_(100);
    const at::Tensor error =
        at::layer_norm(rows, {4096}, ones, ones * 0) - at::layer_norm(rows.to(at::kDouble), {4096});
    EXPECT_LT(error.select(1, 1).abs().max().item<double>(), 1e-6) << place;
  }
}

// The next convolution takes its layout from these strides.
TEST_F(Kernels, GeluOfOneChannelIsNotChannelsLast) {
  const at::Tensor images = values({2, 8, 8, 1}).permute({0, 3, 1, 2});
  EXPECT_EQ(at::gelu(images).strides(), at::IntArrayRef({64, 64, 8, 1}));
}

TEST_F(Kernels, Gelu) {
  for (int round = 0; round < 20; ++round) {
    expect_as_libtorch([](const Tensors& x) { return Tensors{at::gelu(x[0])}; },
                       {in_any_layout(values({pick(1, 400), pick(1, 400)}) * (1 << round % 5))});
  }
}

TEST_F(Kernels, SumOfRows) {
  for (int round = 0; round < 20; ++round) {
    expect_as_libtorch([&](const Tensors& x) { return Tensors{x[0].sum(0, round % 2 == 0)}; },
                       {laid_out({pick(1, 900), pick(1, 300)})});
  }
}

TEST_F(Kernels, AttentionWithHugeScoresStillTakesAMean) {
  const auto huge = [] { return values({2, 2, 20, 24}) * 1e5; };
  const at::Tensor output = at::scaled_dot_product_attention(huge(), huge(), huge().fill_(1));
  EXPECT_LE((output - 1).abs().max().item<float>(), 1e-5);
}

TEST_F(Kernels, AttentionCausalOrMasked) {
  for (int round = 0; round < 36; ++round) {
    const std::int64_t batch = pick(1, 3);
    const std::int64_t heads = pick(1, 4);
    const std::int64_t queries = pick(1, round % 4 == 0 ? 220 : 20);
    const std::int64_t keys = pick(1, round % 4 == 0 ? 300 : 20);
    const std::int64_t width = pick(1, 70);
    skips_zeros = round % 3 == 2;
    // With few keys, some queries may see none.
    const std::optional<at::Tensor> mask =
        round % 3 == 1 ? std::optional(values({batch, 1, queries, keys}) > 0) : std::nullopt;
    const auto of_length = [&](std::int64_t length) {
      return round % 2 == 0 ? values({batch, length, heads, width}).transpose(1, 2)
                            : values({batch, heads, length, width});
    };
    expect_as_libtorch(
        [&](const Tensors& x) {
          return Tensors{
              at::scaled_dot_product_attention(x[0], x[1], x[2], mask, 0, round % 3 == 2)};
        },
        {of_length(queries), of_length(keys), of_length(keys)});
  }
}

}  // namespace
}  // namespace lockstep
