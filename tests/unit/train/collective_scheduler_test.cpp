#include "engine/comm/collective_scheduler.h"

#include <gtest/gtest.h>

#include <array>
#include <random>

#include "thread_ranks.h"

namespace lockstep::testing {
namespace {

TEST(CollectiveScheduler, ServesEveryRequestWhateverEachRankAsks) {
  constexpr int kRanks = 3;
  using Served = std::vector<
      std::pair<std::int64_t, std::vector<std::optional<CollectiveScheduler::Amounts>>>>;
  std::array<Served, kRanks> served;
  on_thread_ranks(kRanks, [&](Group& group) {
    const int rank = group.rank();
    CollectiveScheduler scheduler(group);
    const auto topics = {CollectiveScheduler::kGatherBlock, CollectiveScheduler::kBatchNorm};
    for (const auto topic : topics) {
      scheduler.offer(topic, [&](const CollectiveScheduler::Operation& operation) {
        served.at(rank).emplace_back(operation.subject, operation.askers);
      });
    }
    std::mt19937 random(rank);
    const auto below = [&](int bound) { return static_cast<std::int64_t>(random() % bound); };
    for (std::int64_t step = 0; step < 40; ++step) {
      for (std::int64_t round = below(3); round < 2; ++round) {
        scheduler.begin_round(round);
        for (std::int64_t left = below(4); left > 0; --left) {
          const std::int64_t subject = below(3);
          scheduler.ask(topics.begin()[below(2)], subject, {step, left});
          EXPECT_EQ(served.at(rank).back().first, subject);
          EXPECT_EQ(served.at(rank).back().second.at(rank),
                    (CollectiveScheduler::Amounts{step, left}));
        }
      }
      scheduler.drain();
    }
  });
  EXPECT_GT(served[0].size(), 100);
  EXPECT_EQ(served[0], served[1]);
  EXPECT_EQ(served[0], served[2]);
}

}  // namespace
}  // namespace lockstep::testing
