#include "engine/data/dealer.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace lockstep {

TEST(Dealer, DealsEachBatchOnceAndGivesAllRanksAsManyTurns) {
  for (int trial = 0; trial < 500; ++trial) {
    std::mt19937 random(trial);
    const auto up_to = [&](int most) { return std::uniform_int_distribution(1, most)(random); };
    const std::int64_t begin = up_to(20) - 1;
    Dealer dealer{.batches = {begin, begin + up_to(30) - 1},
                  .per_step = up_to(9),
                  .world_size = up_to(5),
                  .in_runs = trial % 2 == 0};
    std::vector<std::int64_t> dealt;
    for (std::int64_t step = 0; step < dealer.steps(); ++step) {
      const Range all = dealer.batches_of(step);
      for (dealer.rank = 0; dealer.rank < dealer.world_size; ++dealer.rank) {
        const std::vector<Turn> turns = dealer.turns_of(step);
        ASSERT_EQ(std::ssize(turns), divide_up(all.size(), dealer.world_size));
        ASSERT_TRUE(std::ranges::is_sorted(turns, {}, &Turn::number));
        for (const Turn& turn : turns) {
          ASSERT_EQ(turn.number, all.begin + turn.slot);
          if (!turn.is_filler) dealt.push_back(turn.number);
        }
      }
    }
    std::vector<std::int64_t> expected(dealer.batches.size());
    std::iota(expected.begin(), expected.end(), begin);
    std::ranges::sort(dealt);
    ASSERT_EQ(dealt, expected);
  }
}

}  // namespace lockstep
