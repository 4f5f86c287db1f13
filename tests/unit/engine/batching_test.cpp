#include "engine/data/batching.h"

#include <gtest/gtest.h>
#include <lockstep/error.h>

namespace lockstep {

TEST(Batching, FollowsTheOptions) {
  const std::tuple<TrainerOptions, int, std::int64_t, std::int64_t> cases[] = {
      {{}, 2, 128, 64},
      {{.batch_size = 8, .accumulate_grad_batches = 3}, 2, 48, 8},
      {{.global_batch_size = 100}, 3, 100, 34},
      {{.global_batch_size = 100, .micro_batch_size = 10}, 3, 100, 10},
      {{.deterministic = true}, 5, 64, 16},
      {{.global_batch_size = 4096, .deterministic = true}, 1, 4096, 32}};
  for (const auto& [options, ranks, global, micro] : cases) {
    const Batching batching = choose_batching(options, ranks);
    EXPECT_EQ(std::pair(batching.global, batching.micro), std::pair(global, micro));
  }
}

TEST(Batching, LimitsHaveLightningsMeaning) {
  EXPECT_EQ(limit_batches(1, 10, "x"), 1);
  EXPECT_EQ(limit_batches(1.0, 10, "x"), 10);
  EXPECT_EQ(limit_batches(0.29, 10, "x"), 2);
  EXPECT_EQ(limit_batches(50, 10, "x"), 10);
  EXPECT_EQ(limit_batches(50, std::nullopt, "x"), 50);
  EXPECT_EQ(limit_batches(1.0, std::nullopt, "x"), std::nullopt);
  EXPECT_THROW((void)limit_batches(0.01, 10, "x"), UsageError);
  EXPECT_THROW((void)limit_batches(0.5, std::nullopt, "x"), UsageError);
}

}  // namespace lockstep
