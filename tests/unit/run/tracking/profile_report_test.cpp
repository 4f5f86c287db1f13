#include "run/terminal/profile_report.h"

#include <gmock/gmock.h>

namespace lockstep {
namespace {

// Data, forward, backward, exchange.
constexpr ActivityTimes kUsualRank{1, 2, 4, 3};
constexpr ActivityTimes kSlowRank{1, 5, 4, 0.1};

TEST(FindStraggler, NeedsARankThatClearlyHoldsTheOthersUp) {
  EXPECT_EQ(find_straggler({kUsualRank, kUsualRank, kSlowRank}), 2);
  EXPECT_EQ(find_straggler({kSlowRank, kUsualRank}), 0);
  EXPECT_EQ(find_straggler({kSlowRank}), std::nullopt);
  EXPECT_EQ(find_straggler({kUsualRank, {1, 2.5, 4, 2.5}}), std::nullopt);
  EXPECT_EQ(find_straggler({{0, 1, 0, 100}, {0, 2, 0, 99}}), std::nullopt)
      << "lost in the exchange";
  EXPECT_EQ(find_straggler({{}, {}}), std::nullopt);
}

TEST(FormatProfile, DoesNotBlameTheExchangeForWaitingOnASave) {
  EXPECT_THAT(format_profile({{1, 2, 4, 1, 0, 9}, {2, 2, 4, 9}}, {"a", "b"}, 7),
              ::testing::HasSubstr("bottleneck: checkpoint"));
}

TEST(FormatProfile, DoesNotBlameTheExchangeForWaitingOnAStraggler) {
  const std::string text = format_profile({{1, 2, 4, 9}, {10, 2, 4, 0}}, {"a", "b"}, 7);
  EXPECT_THAT(text, ::testing::HasSubstr("bottleneck: data (62% of the time)"));
  EXPECT_THAT(text, ::testing::EndsWith("rank 1 on b, with 16.000 s of work where others have "
                                        "7.000 s; it loses most in data"));
  EXPECT_THAT(format_profile({{1, 2, 4, 9}, {1, 2, 4, 9}}, {"a", "b"}, 7),
              ::testing::ContainsRegex("bottleneck: exchange .*\nstraggler: none"));
}

}  // namespace
}  // namespace lockstep
