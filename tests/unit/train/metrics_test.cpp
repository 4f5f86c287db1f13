#include <gtest/gtest.h>
#include <lockstep/error.h>
#include <rapidcheck/gtest.h>

#include <cmath>
#include <random>

#include "train/metrics/metric_table.h"
#include "train/metrics/throughput.h"

namespace lockstep {
namespace {

double exact_sum(std::initializer_list<double> terms) {
  ExactSum sum;
  for (const double term : terms) sum.add(term);
  return sum.value();
}

Observation one(double value) { return {value, 1, value, value}; }

}  // namespace

TEST(ExactSum, RoundsOnce) {
  EXPECT_EQ(exact_sum({1e100, 1, -1e100}), 1);
  EXPECT_EQ(exact_sum({1, 0x1p-53}), 1);  // A tie, which goes to the even neighbour.
  EXPECT_EQ(exact_sum({1, 0x1p-53, 0x1p-200}), 1 + 0x1p-52);
  EXPECT_EQ(exact_sum({1, INFINITY, 2}), INFINITY);
  EXPECT_TRUE(std::isnan(exact_sum({INFINITY, 1, -INFINITY, 1})));
}

RC_GTEST_PROP(MetricTable, NoSplitAmongRanksChangesABit, (std::uint32_t seed)) {
  std::mt19937 random(seed);
  MetricTable whole;
  std::vector<MetricTable> ranks(1 + random() % 5);
  for (int i = 0; i < 60; ++i) {
    const double value =
        std::ldexp(std::normal_distribution()(random), static_cast<int>(random() % 80));
    const auto reduce = static_cast<Reduce>(i % 4);
    whole.add(std::to_string(i % 4), one(value), reduce);
    ranks[random() % ranks.size()].add(std::to_string(i % 4), one(value), reduce);
  }
  MetricTable merged;
  for (const MetricTable& rank : ranks) merged.merge(MetricTable::decode(rank.encode()));
  RC_ASSERT(merged.values() == whole.values());
}

TEST(MetricTable, KeepsEachNamesLatestStep) {
  MetricTable table;
  MetricTable idle_rank;
  idle_rank.add("loss", one(9), Reduce::kMean, 1);
  idle_rank.add("rare", one(7), Reduce::kMean, 1);
  table.add("loss", one(2), Reduce::kMean, 2);
  table.merge(idle_rank);
  EXPECT_EQ(table.values(), (Metrics{{"loss", 2}, {"rare", 7}}));
  EXPECT_EQ(table.values(2), (Metrics{{"loss", 2}}));
  EXPECT_THROW(table.add("loss", one(2), Reduce::kSum, 2), Error);
}

TEST(Throughput, LeavesOutTheFirstTenth) {
  Throughput throughput;
  for (int step = 0; step < 5000; ++step) throughput.add_step(8, step < 500 ? 100 : 0.5);
  EXPECT_EQ(throughput.samples_per_second(), 16);
}

}  // namespace lockstep
