#include "engine/data/feed.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>
#include <lockstep/error.h>
#include <rapidcheck/gtest.h>

namespace lockstep {
namespace {

/// For each step, the samples of all ranks' micro-batches, by slot.
using Steps = std::vector<std::map<std::int64_t, std::vector<std::int64_t>>>;

Steps read_on_all_ranks(Dataset& data, FeedOptions options) {
  Steps steps;
  for (options.rank = 0; options.rank < options.world_size; ++options.rank) {
    const auto feed = open_feed(data, options);
    for (std::size_t step = 0; feed->has_more(); ++step) {
      steps.resize(std::max(steps.size(), step + 1));
      feed->begin_step();
      while (auto micro = feed->next()) {
        RC_ASSERT(batch_in(*micro).input[0].item<std::int64_t>() == micro->indices[0]);
        RC_ASSERT(steps[step].emplace(micro->slot, micro->indices).second);
      }
    }
  }
  return steps;
}

}  // namespace

RC_GTEST_PROP(Feed, RanksThreadsAndResumesChangeNoMicroBatch, (std::int64_t seed)) {
  const auto number = [](int below) { return *rc::gen::resize(100, rc::gen::inRange(1, below)); };
  TensorDataset data(at::arange(number(80)));
  FeedOptions options{.batching = {.global = number(20), .micro = number(9)},
                      .seed = seed,
                      .training_epoch = 1,
                      .shuffle = true};
  Steps alone = read_on_all_ranks(data, options);
  std::multiset<std::int64_t> seen;
  for (const auto& step : alone) {
    for (const auto& [slot, samples] : step) {
      RC_ASSERT(std::ssize(samples) <= options.batching.micro);
      seen.insert(samples.begin(), samples.end());
    }
  }
  RC_ASSERT(std::ssize(seen) == data.size());
  RC_ASSERT(std::ranges::adjacent_find(seen) == seen.end());

  const int done = number(static_cast<int>(alone.size()) + 1) - 1;
  options.world_size = number(8);
  options.workers = number(4) - 1;
  options.consumed = done * options.batching.global;
  alone.erase(alone.begin(), alone.begin() + done);
  RC_ASSERT(read_on_all_ranks(data, options) == alone);
}

TEST(Feed, AShortBatchGoesToFewerRanks) {
  TensorDataset data(at::arange(35));
  const auto feed =
      open_feed(data, {.batching = {.global = 32, .micro = 8}, .world_size = 4, .consumed = 32});
  EXPECT_EQ(feed->begin_step().slots, 1);
  EXPECT_EQ(feed->next().value_or(MicroBatch{}).size(), 3);
}

TEST(Dataset, NamesShapesThatCannotBeJoined) {
  using ::testing::HasSubstr;
  using ::testing::ThrowsMessage;
  EXPECT_THAT([] { TensorDataset(at::zeros({3}), at::zeros({4})); },
              ThrowsMessage<UsageError>(HasSubstr("input [3], target [4]")));
  const TensorDataset data(at::zeros({3}));
  const std::vector<Sample> ragged{{at::zeros({2})}, {at::zeros({5})}};
  EXPECT_THAT([&] { (void)data.collate(ragged); }, ThrowsMessage<Error>(HasSubstr("input [5]")));
}

}  // namespace lockstep
