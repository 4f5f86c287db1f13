#include "engine/data/epoch_order.h"

#include <gmock/gmock.h>
#include <lockstep/error.h>
#include <rapidcheck/gtest.h>

#include <numeric>

#include "base/hash.h"

namespace lockstep {
namespace {

std::vector<std::int64_t> first_samples(const EpochOrder& order, std::int64_t count) {
  std::vector<std::int64_t> samples(count);
  for (std::int64_t i = 0; i < count; ++i) samples[i] = order.sample_at(i);
  return samples;
}

}  // namespace

RC_GTEST_PROP(EpochOrder, AShuffleIsAPermutation, (std::uint64_t key)) {
  const auto size = *rc::gen::inRange<std::int64_t>(1, 3000);
  auto samples = first_samples(EpochOrder::shuffled(key, size), size);
  std::ranges::sort(samples);
  RC_ASSERT(samples == first_samples(EpochOrder::sequential(), size));
}

TEST(EpochOrder, EveryOrderOfASmallDatasetIsEquallyLikely) {
  std::map<std::vector<std::int64_t>, int> seen;
  for (int epoch = 0; epoch < 4800; ++epoch) {
    ++seen[first_samples(EpochOrder::shuffled(derive_seed({epoch}), 4), 4)];
  }
  ASSERT_EQ(seen.size(), 24U);
  for (const auto& [order, count] : seen) EXPECT_NEAR(count, 200, 60);
}

// A stored run resumes in the middle of an epoch, so these numbers may never change.
TEST(EpochOrder, IsTheSameInEveryRelease) {
  EXPECT_THAT(first_samples(EpochOrder::shuffled(derive_seed({1, 2}), 60000), 4),
              ::testing::ElementsAre(48579, 51377, 16751, 26490));
}

TEST(EpochOrder, RefusesWeightsThatGiveNoDistribution) {
  for (const double bad : {-1.0, 0.0, double{NAN}, double{INFINITY}}) {
    EXPECT_THROW((void)EpochOrder::weighted(1, {0, bad}), UsageError) << bad;
  }
}

}  // namespace lockstep
