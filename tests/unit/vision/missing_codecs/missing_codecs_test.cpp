#include <gmock/gmock.h>

#include "vision/images/codecs/decoder.h"

namespace lockstep::image {
namespace {

TEST(ABuildWithNoCodecLibrary, NamesEachPackageAndStillReadsWhatNeedsNone) {
  const std::pair<const char*, const char*> cases[] = {
      {"\xff\xd8\xff", "libjpeg-dev"}, {"\x89PNG", "libpng-dev"},
      {"RIFF....WEBP", "libwebp-dev"}, {"GIF89a", "libgif-dev"},
      {"....ftypheic", "libheif-dev"}, {"....ftypavif", "libheif-dev"}};
  const auto expect_named = [](std::string_view start, const char* package) {
    EXPECT_THAT([&] { check_image(start); },
                ::testing::ThrowsMessage<BadImage>(::testing::HasSubstr(package)));
  };
  for (const auto& [start, package] : cases) expect_named(start, package);
  expect_named({"II*\0", 4}, "libtiff-dev");
  EXPECT_NO_THROW(check_image("P6 1 1 255 abc"));
}

}  // namespace
}  // namespace lockstep::image
