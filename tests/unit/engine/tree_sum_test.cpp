#include "engine/optim/tree_sum.h"

#include <gtest/gtest.h>

#include <bit>

namespace lockstep {

TEST(TreeSum, EveryRangeIsCoveredByFewNodesOfTheOneTree) {
  for (std::int64_t leaves = 1; leaves <= 40; ++leaves) {
    EXPECT_EQ(subtrees_of({0, leaves}, leaves), std::vector{(Range{0, leaves})});
    for (int ranks = 2; ranks <= 9; ++ranks) {
      std::int64_t covered = 0;
      for (int rank = 0; rank < ranks; ++rank) {
        const auto subtrees = subtrees_of(part_of({0, leaves}, rank, ranks), leaves);
        EXPECT_LE(subtrees.size(), 8U);
        for (const Range node : subtrees) {
          const auto width = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(node.size()));
          EXPECT_EQ(node, (Range{covered, std::min(covered + width, leaves)}));
          EXPECT_EQ(node.begin % width, 0);
          covered = node.end;
        }
      }
      EXPECT_EQ(covered, leaves);
    }
  }
}

}  // namespace lockstep
