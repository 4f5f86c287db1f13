#include "vision/images/value_range.h"

#include <algorithm>
#include <cmath>

#include "samples.h"
#include "support/scratch.h"

namespace lockstep::vision {
namespace {

using Summaries = std::vector<ValueSummary>;

ValueSummary spanning(float low, float high, float full_scale = 65535) {
  return {full_scale, low, low, high, high};
}

Summaries with(Summaries images, int count, const ValueSummary& more) {
  images.insert(images.end(), count, more);
  return images;
}

TEST(ChooseRange, StretchesOnlyWhatTheFullScaleWouldHide) {
  const ValueSummary eight_bit;
  const ValueSummary narrow = spanning(260, 367);
  const std::tuple<const char*, Summaries, ValueRange> cases[] = {
      {"nothing readable", {}, {}},
      {"8 bits", {eight_bit}, {}},
      {"photographs", {spanning(900, 60000)}, {}},
      {"flat mid-grey", {spanning(32896, 32896)}, {}},
      {"mid-grey among 8-bit images", {eight_bit, spanning(32700, 33000)}, {}},
      {"12 bits that say so", {spanning(10, 4000, 4095)}, {}},
      {"floats from 0 to 1", {spanning(0, 1, 1)}, {}},
      {"dim and bright", {spanning(260, 300), spanning(327, 367)}, {260, 367}},
      {"14 bits in 16", {spanning(0, 16383)}, {0, 16383}},
      {"black among 8-bit images", {eight_bit, narrow}, {260, 367}},
      {"one stray 8-bit image", with({eight_bit}, 9, spanning(30000, 30100)), {30000, 30100}},
      {"blank and saturated frames",
       with({spanning(0, 0), spanning(65535, 65535)}, 9, narrow),
       {260, 367}},
      {"floats to 255", {spanning(0, 255, 1)}, {0, 255}},
      {"signed", {spanning(-1000, 30000)}, {-1000, 30000}},
      {"small marks", {{65535, 100, 100, 100, 140}}, {100, 140}}};
  for (const auto& [name, images, expected] : cases)
    EXPECT_EQ(choose_range(images), expected) << name;
}

TEST(SummariseValues, IsNotSwayedByAHotPixel) {
  const testing::Scratch scratch;
  std::vector<int> values{0, 65535};
  for (int i = 0; i < 300; ++i) values.push_back(260 + i % 3);
  const auto summary = summarise_values(scratch.write("a.pgm", deep_pgm(values)));
  EXPECT_EQ(choose_range({summary.value()}), (ValueRange{260, 262}));
}

TEST(ApplyRange, KeepsTheOrderOfValuesBeyondItAndGivesOnlyNumbers) {
  const std::vector<float> stored{0, 200, 260, 310, 360, 2000, 65535, NAN, INFINITY, -3.4e38F};
  DeepPixels pixels({10, 1}, 1);
  std::ranges::copy(stored, pixels.values().begin());
  apply_range(pixels, 260, 360);
  const std::vector<float> levels(pixels.values().begin(), pixels.values().end());
  const auto near = [](float level) { return ::testing::FloatNear(level, 1); };
  EXPECT_THAT(levels, ::testing::ElementsAre(near(-327), near(-120), 0, near(127.5), near(255),
                                             near(983), near(1908), 0, 0, 0));
}

}  // namespace
}  // namespace lockstep::vision
