#include "cluster/plan/gpus.h"

#include <gmock/gmock.h>
#include <lockstep/error.h>

namespace lockstep {
namespace {

using Seen = std::vector<std::vector<std::string>>;

/// The GPU of each rank, by name, or else the error.
std::string gpus_taken(const DeviceRequest& request, const Seen& seen,
                       const Environment& env = {}) {
  try {
    std::string taken;
    for (int rank = 0; rank < std::ssize(seen); ++rank) {
      taken += seen[rank].at(choose_gpu(request, seen, rank, env));
    }
    return taken;
  } catch (const UsageError& error) {
    return error.what();
  }
}

TEST(ChooseGpu, GivesEachRankItsOwn) {
  const std::vector<std::string> four{"a", "b", "c", "d"};
  const std::tuple<const char*, DeviceRequest, Seen, const char*> cases[] = {
      {"all see all", {}, {four, four, four}, "abc"},
      {"a list", {.ids = {3, 1}}, {four, four}, "db"},
      {"the variable's order", {}, {{"c", "a"}, {"c", "a"}}, "ca"},
      {"--gpus-per-task=1", {}, {{"b"}, {"a"}, {"d"}}, "bad"},
      {"two GPUs a task", {}, {{"a", "b"}, {"c", "d"}}, "ac"},
      {"bound by socket", {}, {{"a", "b"}, {"c", "d"}, {"a", "b"}, {"c", "d"}}, "acbd"}};
  for (const auto& [name, request, seen, expected] : cases) {
    EXPECT_EQ(gpus_taken(request, seen), expected) << name;
  }
}

TEST(ChooseGpu, RefusesToShareOne) {
  const std::tuple<DeviceRequest, Seen, const char*> cases[] = {
      {{},
       {{"a"}, {"a"}},
       "asks for 2 GPUs a node, but 1 GPU is visible (CUDA_VISIBLE_DEVICES is 'a')"},
      {{.ids = {0, 2}}, {{"a", "b"}, {"a", "b"}}, "GPU number 2, counting from 0, but 2 GPUs"},
      {{}, {{"a", "b"}, {"a"}}, "local ranks 0 and 1 would both use the GPU a"}};
  for (const auto& [request, seen, expected] : cases) {
    EXPECT_THAT(gpus_taken(request, seen, {{"CUDA_VISIBLE_DEVICES", "a"}}),
                ::testing::HasSubstr(expected));
  }
}

TEST(UsesGpus, FallsBackToCpusOnlyWhereNothingAskedForGpus) {
  const VisibleGpus one{.names = {"a"}};
  const VisibleGpus none{.obstacle = "no driver"};
  EXPECT_TRUE(uses_gpus({}, one, {}));
  EXPECT_FALSE(uses_gpus({.accelerator = "cpu"}, one, {}));
  EXPECT_FALSE(uses_gpus({.devices = 4}, none, {}));
  for (const DeviceRequest& request :
       {DeviceRequest{.accelerator = "gpu"}, {.ids = {0}}, {.wants_nccl = true}}) {
    EXPECT_THAT([&] { (void)uses_gpus(request, none, {}); },
                ::testing::ThrowsMessage<UsageError>(
                    ::testing::HasSubstr("0 GPUs are visible (no driver)")));
  }
}

}  // namespace
}  // namespace lockstep
