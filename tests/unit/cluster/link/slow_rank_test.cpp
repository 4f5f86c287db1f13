#include "cluster/link/slow_rank.h"

#include <gmock/gmock.h>

#include <functional>

namespace lockstep {
namespace {

/// What a minute of heartbeats gives, if each of three ranks waits for that share of each second.
std::vector<std::string> slow_rank_warnings(const std::function<double(int, int)>& waiting) {
  std::vector<RankView> ranks{{.rank = 0}, {.rank = 1}, {.rank = 2}};
  SlowRankWatch watch;
  std::vector<std::string> warnings;
  for (int second = 1; second <= 60; ++second) {
    for (RankView& view : ranks) {
      view.heard_at = Seconds(second);
      view.report.step += 10;
      view.report.waited += Seconds(waiting(view.rank, second));
    }
    if (const auto warning = watch.observe(ranks, Seconds(second))) warnings.push_back(*warning);
  }
  return warnings;
}

TEST(SlowRank, IsNamedOnceAndOnlyIfItIsSteady) {
  EXPECT_THAT(slow_rank_warnings([](int rank, int) { return rank == 2 ? 0.05 : 0.5; }),
              ::testing::ElementsAre(::testing::StartsWith("rank 2 ")));
  EXPECT_TRUE(slow_rank_warnings([](int, int) { return 0.5; }).empty());
  EXPECT_TRUE(slow_rank_warnings([](int rank, int second) {
                return rank == second / 10 % 3 ? 0.05 : 0.5;
              }).empty());
}

}  // namespace
}  // namespace lockstep
