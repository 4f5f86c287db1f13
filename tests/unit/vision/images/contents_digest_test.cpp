#include "vision/listing/contents_digest.h"

#include <chrono>

#include "samples.h"
#include "support/scratch.h"
#include "vision/listing/folder_scan.h"

namespace lockstep::vision {
namespace {

struct ContentsDigest : ::testing::Test {
  ContentsDigest() {
    scratch.write("set/a/1.bmp", "first");
    scratch.write("set/b/1.bmp", "other");
    scratch.write("set/b/2.bmp", std::string(100'000, 'x'));
  }
  [[nodiscard]] std::string digest(const char* root = "set") const {
    return contents_digest(scan_class_folders(scratch / root, {}).listing);
  }
  void move(const char* from, const char* to) const {
    std::filesystem::rename(scratch / from, scratch / to);
  }

  testing::Scratch scratch;
};

TEST_F(ContentsDigest, StaysTheSameForEverWhateverThePlaceAndTimes) {
  const std::string stored = "103368855d944d4e";
  EXPECT_EQ(digest(), stored);
  move("set", "moved");
  last_write_time(scratch / "moved/a/1.bmp",
                  std::filesystem::file_time_type::clock::now() - std::chrono::hours(9));
  EXPECT_EQ(digest("moved"), stored);
}

TEST_F(ContentsDigest, NoticesOtherBytesOfTheSameSize) {
  const std::string before = digest();
  scratch.write("set/a/1.bmp", "First");
  const std::string edited = digest();
  EXPECT_NE(edited, before);
  scratch.write("set/b/2.bmp", std::string(99'999, 'x') + 'y');
  EXPECT_NE(digest(), edited);
}

TEST_F(ContentsDigest, OfMoreFilesThanItReadsNoticesEachSizeAndSwappedSmallClasses) {
  // Most of the files are not there, which is no failure.
  Listing listing(scratch / "set", {"many", "a", "b"});
  for (int i = 0; i < 20'000; ++i) listing.add(std::to_string(i), 0);
  listing.add("a/1.bmp", 1);
  listing.add("b/1.bmp", 2);
  const std::string before = contents_digest(listing);
  move("set/a", "set/c");
  move("set/b", "set/a");
  move("set/c", "set/b");
  const std::string swapped = contents_digest(listing);
  EXPECT_NE(swapped, before);
  scratch.write("set/777", "x");
  EXPECT_NE(contents_digest(listing), swapped);
}

}  // namespace
}  // namespace lockstep::vision
