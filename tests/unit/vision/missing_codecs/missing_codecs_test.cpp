#include <gmock/gmock.h>
#include <lockstep/error.h>

#include "base/net/http.h"
#include "vision/images/codecs/decoder.h"
#include "vision/listing/unicode.h"

namespace lockstep::vision {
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

TEST(ABuildWithoutUtf8proc, TakesAsciiNamesAndNamesThePackageForOthers) {
  EXPECT_EQ(composed("cats"), "cats");
  EXPECT_EQ(first_character_bytes("cats"), 1U);
  EXPECT_THAT([] { (void)composed("café"); },
              ::testing::ThrowsMessage<UsageError>(::testing::HasSubstr("libutf8proc-dev")));
}

TEST(ABuildWithoutLibcurl, NamesThePackage) {
  EXPECT_THAT([] { (void)http::send({}); },
              ::testing::ThrowsMessage<UsageError>(::testing::HasSubstr("libcurl4-openssl-dev")));
}

}  // namespace
}  // namespace lockstep::vision
