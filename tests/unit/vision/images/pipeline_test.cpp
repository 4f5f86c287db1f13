#include "vision/images/pipeline.h"

#include <lockstep/error.h>

#include <algorithm>

#include "samples.h"
#include "support/scratch.h"

namespace lockstep::vision {
namespace {

std::vector<float> loaded(const Pipeline& pipeline, int side, const Path& file, int index = 0,
                          std::uint64_t seed = 0) {
  std::vector<float> values(3 * side * side);
  pipeline.load(file, index, seeded_uniform(seed), values.data());
  return values;
}

TEST(Pipeline, GivesTheSameWithAnyCache) {
  const testing::Scratch scratch;
  const PipelineOptions options{.augment = true, .side = 11, .filter = Filter::kBicubic};
  const Pipeline plain(options);
  const Pipeline cramped(options, 40'000);
  const Pipeline roomy(options, 10'000'000);
  for (int code = 1; code <= 8; ++code) {
    const Path file = scratch.write("a.jpg", sample_jpeg({37 * code, 203}, {.orientation = code}));
    for (int seed = 0; seed < 25; ++seed) {
      const std::vector<float> expected = loaded(plain, 11, file, code, seed);
      ASSERT_EQ(loaded(cramped, 11, file, code, seed), expected) << code << ' ' << seed;
      ASSERT_EQ(loaded(roomy, 11, file, code, seed), expected) << code << ' ' << seed;
    }
  }
}

TEST(Pipeline, CachesDeepImagesAtTheirOwnCost) {
  const testing::Scratch scratch;
  const Path file = scratch.write("a.pgm", deep_pgm({260, 300, 340, 380}));
  const PipelineOptions options{.side = 1, .value_range = {260, 380}};
  const Pipeline roomy(options, 256 + 4 * sizeof(float));
  const Pipeline cramped(options, 255 + 4 * sizeof(float));
  EXPECT_EQ(loaded(roomy, 1, file), loaded(cramped, 1, file));
  std::filesystem::remove(file);
  EXPECT_THAT(loaded(roomy, 1, file), ::testing::Each(::testing::FloatNear(170, 0.01)));
  EXPECT_THROW(loaded(cramped, 1, file), UsageError);
}

TEST(Pipeline, KeepsWhatFitsAndNoMore) {
  const testing::Scratch scratch;
  const Pipeline pipeline({.side = 32}, 3 * 40 * 40 * 3 / 2);
  const Path file = scratch.write("a.jpg", sample_jpeg({40, 40}));
  const std::vector<float> first = loaded(pipeline, 32, file, 0);
  EXPECT_EQ(loaded(pipeline, 32, file, 1), first);
  std::filesystem::remove(file);
  EXPECT_EQ(loaded(pipeline, 32, file, 0), first);
  EXPECT_THAT([&] { loaded(pipeline, 32, file, 1); },
              throws_saying<UsageError>(file.string(), "No such file", "--skip-bad-images"));
}

TEST(Pipeline, WithACacheStillReadsTheSoundPartOfADamagedFile) {
  const testing::Scratch scratch;
  std::string bytes = sample_jpeg({32, 640});
  bytes.erase(bytes.size() - 202, 200);
  const Path file = scratch.write("a.jpg", bytes);
  EXPECT_THROW(check_image(bytes), BadImage);
  EXPECT_EQ(loaded(Pipeline({.side = 32}, 1'000'000), 32, file),
            loaded(Pipeline({.side = 32}), 32, file));
}

TEST(Pipeline, KeepsAFlatColourAtEverySize) {
  const testing::Scratch scratch;
  const Levels levels{.gain = {1, 2, 0.5}, .bias = {0, -1, 3}};
  for (const Size size : {Size{1, 1}, Size{1, 700}, Size{700, 2}, Size{50, 61}}) {
    std::string bytes =
        "P6 " + std::to_string(size.width) + ' ' + std::to_string(size.height) + " 255 ";
    for (int i = 0; i < size.width * size.height; ++i) bytes += "\xff\x07\x80";
    const Path file = scratch.write("a.ppm", bytes);
    for (int side = 1; side <= 18; ++side) {
      const Pipeline pipeline({side % 2 == 0, side, 0.9, Filter::kBicubic, levels});
      const std::vector<float> values = loaded(pipeline, side, file);
      for (std::size_t i = 0; i < values.size(); ++i) {
        ASSERT_EQ(values[i], (std::array{255, 13, 67}[i % 3])) << size.width << ' ' << side;
      }
    }
  }
}

TEST(Resample, CropsBeforeResizingAndFlipsAfter) {
  Pixels pixels(Size{6, 1});
  for (int x = 0; x < 6; ++x)
    std::fill_n(pixels.at(x, 0), 3, std::array{255, 0, 70, 140, 210, 255}[x]);
  const auto reds = [&](bool flip) {
    std::array<float, 6> out{};
    resample(pixels, make_taps({1, 4, 2}, 2, Filter::kBilinear, flip),
             make_taps({0, 1, 1}, 1, Filter::kBilinear), {}, out.data());
    return std::pair{out[0], out[3]};
  };
  EXPECT_EQ(reds(false), std::pair(50.F, 160.F));  // Weights of 3, 3 and 1 sevenths.
  EXPECT_EQ(reds(true), std::pair(160.F, 50.F));
}

}  // namespace
}  // namespace lockstep::vision
