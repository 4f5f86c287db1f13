#pragma once
// Holds an operator and its gradients to LibTorch's: to its values in float64, which no kernel here
// takes, and to its strides and its infinities in float32.
#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/randn.h>
#include <gtest/gtest.h>
#include <torch/csrc/autograd/autograd.h>

#include <cmath>
#include <random>

#include "engine/kernels/kernels.h"

namespace lockstep {

using Tensors = std::vector<at::Tensor>;
using Operator = std::function<Tensors(const Tensors&)>;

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
    return at::randn(sizes).to(at::kBFloat16).to(at::kFloat);
  }

  /// In the default layout, with the second axis last, with two axes swapped, or with gaps.
  at::Tensor in_any_layout(const at::Tensor& tensor) {
    if (tensor.dim() < 2) return tensor;
    switch (pick(0, 7)) {
      case 0:
        return tensor.mT().contiguous().mT();
      case 1:
        return tensor.repeat_interleave(2, 0).slice(0, 0, std::nullopt, 2);
      case 2:
      case 3:
      case 4:
        return tensor.movedim(1, -1).contiguous().movedim(-1, 1);
      default:
        return tensor;
    }
  }
  at::Tensor laid_out(at::IntArrayRef sizes) { return in_any_layout(values(sizes)); }

  /// `call` gets copies of `inputs`, and gradients are taken for the first three.
  void expect_as_libtorch(const Operator& call, const Tensors& inputs, bool in_bfloat16 = false) {
    SCOPED_TRACE(c10::str(inputs[0].sizes(), inputs[0].strides(), inputs.back().sizes()));
    at::set_num_threads(static_cast<int>(pick(1, 2)));
    upstream_.reset();
    const Tensors exact = results_in(at::kDouble, call, inputs);
    const Tensors results = results_in(at::kFloat, call, inputs);
    expect_near(results, exact, 1e-5);
    if (in_bfloat16) expect_near(results_in(at::kBFloat16, call, inputs), exact, 3e-2);

    Tensors spoilt = inputs;
    spoilt[0] = copy_in(at::kFloat, inputs[0]);
    at::Tensor element = spoilt[0];
    while (element.dim() > 0) element = element[pick(1, static_cast<int>(element.size(0))) - 1];
    element.fill_(std::array{NAN, INFINITY, -INFINITY}.at(pick(0, 2)));
    const Tensors ours = results_in(at::kFloat, call, spoilt);
    kernels::uninstall();
    const Tensors theirs = results_in(at::kFloat, call, spoilt);
    kernels::install();
    const Tensors spoilt_exact = results_in(at::kDouble, call, spoilt);
    for (std::size_t i = 0; i < exact.size(); ++i) {
      const at::Tensor lost =
          ours[i].isfinite() & ~theirs[i].isfinite() & ~spoilt_exact[i].isfinite();
      EXPECT_FALSE(lost.any().item<bool>() &&
                   (!skips_zeros || ours[i].isfinite().all().item<bool>()))
          << "result " << i << " has become finite";
      for (std::int64_t axis = 0; axis < ours[i].dim(); ++axis) {
        EXPECT_TRUE(ours[i].size(axis) == 1 || ours[i].stride(axis) == theirs[i].stride(axis))
            << "result " << i << ": " << ours[i].strides() << " for " << theirs[i].strides();
      }
    }
  }

  /// LibTorch multiplies by zeros that the kernel skips, so its NaN spreads further.
  bool skips_zeros = false;

 private:
  static at::Tensor copy_in(at::ScalarType type, const at::Tensor& tensor) {
    return at::empty_strided(tensor.sizes(), tensor.strides(), type).copy_(tensor);
  }

  /// The operator's results, and then the gradients of the first.
  Tensors results_in(at::ScalarType type, const Operator& call, const Tensors& given) {
    Tensors inputs;
    for (const at::Tensor& tensor : given) {
      const bool stays_wide = type == at::kBFloat16 && tensor.dim() == 1 && given.size() == 5;
      inputs.push_back(copy_in(stays_wide ? at::kFloat : type, tensor).requires_grad_());
    }
    Tensors results = call(inputs);
    if (!upstream_.defined()) upstream_ = laid_out(results[0].sizes());
    inputs.resize(std::min<std::size_t>(inputs.size(), 3));
    for (const at::Tensor& gradient :
         torch::autograd::grad({results[0]}, inputs, {copy_in(type, upstream_)})) {
      results.push_back(gradient);
    }
    return results;
  }

  static void expect_near(const Tensors& results, const Tensors& exact, double tolerance) {
    for (std::size_t i = 0; i < exact.size(); ++i) {
      ASSERT_EQ(results[i].sizes(), exact[i].sizes());
      EXPECT_LE((results[i] - exact[i]).abs().max().item<double>(),
                tolerance * std::max(exact[i].abs().max().item<double>(), 1.0))
          << results[i].scalar_type() << " result " << i;
    }
  }

  std::mt19937 random_{20};  // NOLINT(bugprone-random-generator-seed): cases must repeat.
  at::Tensor upstream_;
};

}  // namespace lockstep
