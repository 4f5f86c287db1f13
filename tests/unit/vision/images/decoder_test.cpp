#include "vision/images/codecs/decoder.h"

#include <rapidcheck.h>
#include <sys/stat.h>

#include "samples.h"
#include "support/scratch.h"
#include "vision/images/image_file.h"

namespace lockstep::vision {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;

std::vector<int> decoded_values(std::string_view bytes) {
  const Decoder decoder = open_image(bytes);
  const Rect all{0, 0, decoder.header.size.width, decoder.header.size.height};
  return values_in(decoder.decode(all, 1), all);
}

std::string bmp_file(Size size, int bits, int compression, const std::string& table,
                     const std::string& data) {
  std::string bytes = "BM";
  const int data_offset = 54 + static_cast<int>(table.size());
  for (const int word : {0, 0, data_offset, 40, size.width, size.height, 1 | bits << 16,
                         compression, 0, 0, 0, 0, 0}) {
    bytes.append(reinterpret_cast<const char*>(&word), 4);
  }
  return bytes + table + data;
}

/// Two rows of three, in 4-bit runs: a repeat, then plain values.
std::string run_length_bmp() {
  return bmp_file({3, 2}, 4, 2, "\3\2\1\0\6\5\4\0"s, "\3\x01\0\0\0\3\x11\0\0\1"s);
}

TEST(Jpeg, APixelDoesNotDependOnTheAreaDecoded) {
  EXPECT_TRUE(rc::check([] {
    const auto between = [](int low, int high) {
      return *rc::gen::resize(100, rc::gen::inRange(low, high + 1));
    };
    const Size size{between(1, 150), between(1, 150)};
    const std::string bytes =
        sample_jpeg(size, {1 << between(0, 2), between(1, 2), between(0, 1) == 1});
    for (const int reduction : {1, 2, 4, 8}) {
      const auto [width, height] = reduced(size, reduction);
      const Pixels whole = open_image(bytes).decode({0, 0, width, height}, reduction);
      for (int i = 0; i < 8; ++i) {
        Rect area{between(0, width - 1), between(0, height - 1)};
        area.width = between(1, width - area.x);
        area.height = between(1, height - area.y);
        const Pixels part = open_image(bytes).decode(area, reduction);
        RC_ASSERT(values_in(part, area) == values_in(whole, area));
      }
    }
  }));
}

TEST(Jpeg, IsRefusedWhereverItIsCutEvenIfOnlyItsTopIsWanted) {
  for (const bool progressive : {false, true}) {
    const std::string bytes = sample_jpeg({40, 40}, {.progressive = progressive});
    for (std::size_t length = 3; length < bytes.size(); ++length) {
      EXPECT_THAT([&] { open_image(bytes.substr(0, length)).decode({0, 0, 1, 1}, 1); },
                  throws_saying<BadImage>("JPEG"))
          << length;
    }
  }
}

TEST(Jpeg, IsNotFilledInWhereDataIsMissing) {
  std::string bytes = sample_jpeg({80, 80});
  bytes.erase(bytes.size() / 2, bytes.size() / 2 - 2);
  EXPECT_THAT([&] { check_image(bytes); }, throws_saying<BadImage>("premature end"));
}

TEST(Jpeg, MayHaveStrayBytes) {
  const std::string clean = sample_jpeg({20, 20});
  std::string stray = clean + "a phone's trailer";
  stray.insert(stray.find("\xff\xdb"), "junk");
  EXPECT_EQ(decoded_values(stray), decoded_values(clean));
}

TEST(Bmp, ReadsRunsMasksAndBothRowOrders) {
  EXPECT_THAT(decoded_values(run_length_bmp()),
              ElementsAre(4, 5, 6, 4, 5, 6, 1, 2, 3, 1, 2, 3, 4, 5, 6, 1, 2, 3));
  const std::string masks = "\0\xf8\0\0\xe0\7\0\0\x1f\0\0\0"s;
  EXPECT_THAT(decoded_values(bmp_file({1, -2}, 16, 3, masks, "\0\xf8\0\0\xff\7\0\0"s)),
              ElementsAre(255, 0, 0, 0, 255, 255));
}

TEST(Pnm, ScalesByItsMaximum) {
  EXPECT_THAT(decoded_values("P5 # note\n2 1\n1000\n\x01\xf4\x03\xe8"),
              ElementsAre(128, 128, 128, 255, 255, 255));
}

TEST(OpenImage, SaysWhyNot) {
  std::string huge = sample_jpeg({8, 8});
  huge.replace(huge.find("\xff\xc0") + 5, 4, "\xea\x60\xea\x60");
  const std::pair<std::string, const char*> cases[] = {
      {"", "empty"},
      {"\xef\xbb\xbf\r\n<!DOCTYPE html>", "HTML"},
      {"\0\0\0\030ftypheic"s, "HEIC"},
      {"\0\0\0\030ftypavif"s, "AVIF"},
      {"GIF89a", "the GIF file is truncated"},
      {"\xff\x0a", "JPEG XL, is not supported"},
      {"version https://git-lfs.github.com/spec/v1", "git lfs pull"},
      {"hello", "not a JPEG"},
      {huge, "60000 x 60000 pixels are past the limit"},
      {"P6 20000 20000 255 ", "past the limit"},
      {"P6 0 5 255 ", "0 x 5"},
      {"P6 2 2 255 abc", "truncated"},
      {bmp_file({1 << 30, 1 << 30}, 24, 0, "", ""), "past the limit"},
      {bmp_file({2, 2}, 24, 0, "", "abc"), "truncated"}};
  for (const auto& one : cases) {
    EXPECT_THAT([&] { std::ignore = open_image(one.first); }, throws_saying<BadImage>(one.second));
  }
}

TEST(CheckImage, ThrowsNothingButBadImageAndVouchesForTheFile) {
  const std::vector<std::string> files{
      sample_jpeg({24, 24}), run_length_bmp(), "P6 1 2 255 abcdef",
      "GIF89a\1\0\1\0\x80\0\0abcdef!\xf9\4\1\0\0\0\0,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"s};
  EXPECT_TRUE(rc::check([&] {
    std::string bytes = *rc::gen::elementOf(files);
    const auto place = rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, bytes.size()));
    bytes[*place] = *rc::gen::arbitrary<char>();
    try {
      check_image(bytes);
    } catch (const BadImage&) {
      return;
    }
    RC_ASSERT(open_image(bytes).decode({0, 0, 1, 1}, 1).byte_count() >= 3);
  }));
}

TEST(ReadImageFile, NeitherWaitsForAPipeNorHidesAMissingFile) {
  const testing::Scratch scratch;
  ASSERT_EQ(::mkfifo((scratch / "pipe.jpg").c_str(), 0600), 0);
  EXPECT_THAT([&] { std::ignore = read_image_file(scratch / "pipe.jpg"); },
              throws_saying<BadImage>("not a regular file"));
  EXPECT_THAT([&] { std::ignore = read_image_file(scratch / "gone.jpg"); },
              throws_saying<BadImage>("No such file"));
}

}  // namespace
}  // namespace lockstep::vision
