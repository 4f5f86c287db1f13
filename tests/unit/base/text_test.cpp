#include "base/text.h"

#include <gtest/gtest.h>
#include <lockstep/error.h>

#include "base/error_text.h"

namespace lockstep {

TEST(Text, NumbersMustFillTheText) {
  EXPECT_EQ(parse_int(" +12\r"), 12);
  EXPECT_EQ(parse_double("1e-3"), 0.001);
  for (const char* bad : {"", "two", "1x", "1.5", "+-1", "99999999999999999999"}) {
    EXPECT_EQ(parse_int(bad), std::nullopt) << bad;
  }
}

TEST(Text, SuggestsOnlyCloseWords) {
  EXPECT_EQ(closest_word("max-epoch", {"max-steps", "max-epochs"}), "max-epochs");
  EXPECT_EQ(closest_word("colour", {"max-steps", "seed"}), std::nullopt);
}

TEST(Text, AnErrorSplitsIntoWhatMadeIt) {
  const ErrorText text = split_error(Error("two\nlines", "try again").what());
  EXPECT_EQ(text.cause, "two\nlines");
  EXPECT_EQ(text.remedy, "try again");
  EXPECT_EQ(split_error("a bare cause").cause, "a bare cause");
  EXPECT_EQ(split_error("a bare cause").remedy, "");
}

TEST(Text, RanksAreListedAsRuns) {
  EXPECT_EQ(describe_ranks({3}), "rank 3");
  EXPECT_EQ(describe_ranks({1, 2, 3, 7}), "ranks 1-3, 7");
}

}  // namespace lockstep
