#include "vision/images/crop.h"

#include "samples.h"

namespace lockstep::vision {
namespace {

TEST(CentreCrop, RoundsAsTorchvisionDoes) {
  const Crop crop = centre_crop({500, 375}, 224, 0.875);
  EXPECT_EQ(crop.x, (Span{0, 500, 341, 58}));  // 58.5 goes to the even neighbour.
  EXPECT_EQ(crop.y, (Span{0, 375, 256, 16}));
  EXPECT_EQ(centre_crop({375, 500}, 224, 0.95).y, (Span{0, 500, 313, 44}));
}

TEST(RandomCrop, HasTorchvisionsDistribution) {
  constexpr int kDraws = 20000;
  const Uniform uniform = seeded_uniform(1);
  double area = 0;
  double centre = 0;
  double flips = 0;
  for (int i = 0; i < kDraws; ++i) {
    const auto [x, y, flip] = random_crop({500, 375}, 224, 0.08, uniform);
    ASSERT_TRUE(x.begin >= 0 && x.begin + x.length <= 500);
    ASSERT_TRUE(y.begin >= 0 && y.begin + y.length <= 375);
    ASSERT_TRUE(x.length / y.length > 0.74 && x.length / y.length < 1.35);
    area += x.length * y.length / (500 * 375);
    centre += x.begin + x.length / 2;
    flips += flip ? 1 : 0;
  }
  EXPECT_NEAR(area / kDraws, 0.433, 0.005);
  EXPECT_NEAR(centre / kDraws, 250, 2);
  EXPECT_NEAR(flips / kDraws, 0.5, 0.01);
}

TEST(RandomCrop, TakesTheMiddleOfAStrip) {
  const Crop crop = random_crop({3000, 9}, 224, 0.08, seeded_uniform(1));
  EXPECT_EQ(crop.x, (Span{1494, 12, 224}));
  EXPECT_EQ(crop.y, (Span{0, 9, 224}));
}

TEST(Reduction, LeavesResizingAFactorOfTwo) {
  const std::pair<int, int> cases[] = {{100, 1}, {895, 1}, {896, 2}, {1792, 4}, {9000, 8}};
  for (const auto& [height, reduction] : cases) {
    EXPECT_EQ(reduction_for(centre_crop({9000, height}, 224, 1), 8), reduction) << height;
    EXPECT_EQ(reduction_for(centre_crop({9000, height}, 224, 1), 1), 1);
  }
}

}  // namespace
TEST(RandomCrop, KeepsTheLeastAreaThatIsAskedFor) {
  const Uniform uniform = seeded_uniform(2);
  for (int draw = 0; draw < 1000; ++draw) {
    const Crop crop = random_crop({500, 375}, 224, 0.6, uniform);
    ASSERT_GT(crop.x.length * crop.y.length, 0.59 * 500 * 375);
  }
}

}  // namespace lockstep::vision
