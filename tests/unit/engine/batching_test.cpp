#include "engine/data/batching.h"

#include <gtest/gtest.h>
#include <lockstep/error.h>

namespace lockstep {

TEST(Batching, FollowsTheOptions) {
  const std::tuple<BatchRequest, int, std::int64_t, std::int64_t> cases[] = {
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

TEST(Batching, RanksMeetOverTheSameSamplesHoweverManyTheyAre) {
  const BatchRequest options{
      .global_batch_size = 23, .accumulate_grad_batches = 3, .sync_batchnorm = true};
  const auto rounds_of_samples = [&](int ranks, std::int64_t samples) {
    const Batching batching = choose_batching(options, ranks);
    std::vector<std::int64_t> rounds(samples, -1);
    std::vector<bool> is_taken(batching.slot_count(samples));
    for (int rank = 0; rank < ranks; ++rank) {
      for (const Slot& slot : batching.slots_of(rank, ranks, samples)) {
        EXPECT_FALSE(is_taken.at(slot.number));
        is_taken.at(slot.number) = true;
        std::fill_n(rounds.begin() + slot.samples.begin, slot.samples.size(), slot.round);
      }
    }
    return rounds;
  };
  for (std::int64_t samples = 1; samples <= 23; ++samples) {
    for (int ranks = 2; ranks <= 9; ++ranks) {
      EXPECT_EQ(rounds_of_samples(ranks, samples), rounds_of_samples(1, samples)) << ranks;
    }
  }
}

TEST(Batching, AResumeKeepsTheSamplesThatMeet) {
  // The options, and the micro-batch size on 1 and on 4 ranks after a start on 2.
  const std::tuple<BatchRequest, std::int64_t, std::int64_t> cases[] = {
      {{.batch_size = 16}, 16, 8},
      {{.batch_size = 16, .sync_batchnorm = true}, 32, 8},
      {{.global_batch_size = 32, .micro_batch_size = 8, .sync_batchnorm = true}, 8, 4},
      {{.global_batch_size = 32, .batch_is_a_nodes = true}, 32, 8},
      {{.batch_size = 16, .batch_is_a_nodes = true, .may_span_nodes = true}, 16, 8}};
  for (const auto& [options, on_one, on_four] : cases) {
    const Batching before = choose_batching(options, 2);
    EXPECT_EQ(continue_batching(options, 1, before, 2).micro, on_one);
    EXPECT_EQ(continue_batching(options, 2, before, 2).micro, before.micro);
    EXPECT_EQ(continue_batching(options, 4, before, 2).micro, on_four);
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
