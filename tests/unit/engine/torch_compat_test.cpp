// What lockstep takes from LibTorch's private parts. A new release of LibTorch fails here first.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/rand.h>
#include <gmock/gmock.h>

#include <future>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include "engine/torch_compat/autograd.h"
#include "engine/torch_compat/generators.h"
#include "engine/torch_compat/gloo.h"
#include "engine/torch_compat/storage.h"
#include "engine/torch_compat/streams.h"

namespace lockstep::torch_compat {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(TorchCompat, AHookSeesTheAccumulatedGradientUntilItIsRemoved) {
  const at::Tensor leaf = at::ones({1}).requires_grad_();
  std::vector<float> seen;
  auto hook = hook_after_accumulation(leaf, [&] { seen.push_back(leaf.grad().item<float>()); });
  leaf.mul(2).backward();
  leaf.mul(3).backward();
  hook.reset();
  leaf.mul(4).backward();
  EXPECT_EQ(seen, (std::vector<float>{2, 5}));
}

TEST(TorchCompat, AutogradRefusesAGraphOfValuesMarkedAsModified) {
  const at::Tensor leaf = at::ones({1}).requires_grad_();
  const at::Tensor square = leaf.mul(leaf);
  mark_modified(leaf);
  EXPECT_THAT([&] { square.backward(); }, ThrowsMessage<c10::Error>(HasSubstr("modified")));
}

TEST(TorchCompat, ViewsFollowMemoryThatIsFreedAndRestored) {
  const at::Tensor flat = at::ones({6});
  const at::Tensor view = flat.slice(0, 4);
  EXPECT_FALSE(ensure_memory(flat));
  free_memory(flat);
  EXPECT_FALSE(has_memory(view));
  EXPECT_TRUE(ensure_memory(flat));
  flat.fill_(7);
  EXPECT_EQ(view.sum().item<float>(), 14);
}

TEST(TorchCompat, AnUnreadableTensorHasAShapeAndThrowsItsMessage) {
  const at::Tensor tensor = unreadable_like(at::ones({2, 3}), "it is elsewhere");
  EXPECT_EQ(tensor.sizes(), at::IntArrayRef({2, 3}));
  EXPECT_THAT([&] { (void)tensor.sum(); }, ThrowsMessage<c10::Error>(HasSubstr("it is elsewhere")));
}

TEST(TorchCompat, ReshapingToChannelsLastMakesNoView) {
  const at::Tensor tensor = at::arange(24);
  reshape_to_channels_last(tensor, {1, 4, 2, 3});
  EXPECT_FALSE(tensor.is_view());
  EXPECT_TRUE(tensor.equal(at::arange(24).view({1, 2, 3, 4}).permute({0, 3, 1, 2})));
}

TEST(TorchCompat, AGeneratorTellsWhetherItWasDrawnFromSinceItsSeed) {
  at::Generator generator = at::detail::createCPUGenerator(1);
  EXPECT_FALSE(was_drawn_from(generator));
  (void)at::rand({1}, generator);
  EXPECT_TRUE(was_drawn_from(generator));
  generator.set_current_seed(1);
  EXPECT_FALSE(was_drawn_from(generator));
}

TEST(TorchCompat, AnOverrideGivesTheGlobalGeneratorsNumbersAndLeavesItAlone) {
  const auto draw = [] { return at::dropout(at::rand({50}), 0.5, /*train=*/true); };
  at::Generator global = at::detail::getDefaultCPUGenerator();
  global.set_current_seed(5);
  const at::Tensor expected = draw();
  global.set_current_seed(6);
  GeneratorOverride::install();
  const GeneratorOverride in_force([own = at::detail::createCPUGenerator(5)] { return own; });
  EXPECT_TRUE(draw().equal(expected));
  EXPECT_FALSE(was_drawn_from(global));
}

TEST(TorchCompat, TheCpusCurrentStreamIsItsDefault) {
  EXPECT_EQ(current_stream(at::kCPU), c10::Stream(c10::Stream::DEFAULT, at::kCPU));
}

TEST(TorchCompat, GlooSumsWithoutItsOwnHeaders) {
  const auto store = c10::make_intrusive<c10d::HashStore>();
  std::array<c10::intrusive_ptr<c10d::Backend>, 2> backends;  // Each outlives the other's work.
  const auto sum_on = [&](int rank) {
    backends.at(rank) = make_gloo_backend(store, rank, 2, "127.0.0.1", std::chrono::minutes{1});
    std::vector tensors{at::full({1}, rank + 1, at::kFloat)};
    backends.at(rank)->allreduce(tensors)->wait();
    return tensors[0].item<float>();
  };
  auto other = std::async(std::launch::async, sum_on, 1);
  EXPECT_EQ(sum_on(0), 3);
  EXPECT_EQ(other.get(), 3);
}

}  // namespace lockstep::torch_compat
