#include <lockstep/error.h>

#include "samples.h"
#include "support/scratch.h"
#include "vision/listing/class_names.h"
#include "vision/listing/folder_scan.h"

namespace lockstep::vision {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

struct Folders : ::testing::Test {
  void touch(std::initializer_list<const char*> names) const {
    for (const char* name : names) scratch.write(name, "");
  }
  void link(const Path& name, const Path& target) const {
    std::filesystem::create_symlink(target, scratch / name);
  }
  [[nodiscard]] FolderScan scan(const std::vector<std::string>& classes = {}) const {
    return scan_class_folders(scratch / "set", classes);
  }

  testing::Scratch scratch;
};

TEST_F(Folders, AreInTorchvisionsOrder) {
  touch({"set/é/1.png", "set/a/z.jpg", "set/a/x/y/1.jpg", "set/a/x-y/1.jpg", "set/a/x/2.jpg",
         "set/B/A.JPEG", "set/2/a b.TIF", "set/10/1.webp"});
  const FolderScan found = scan();
  EXPECT_THAT(found.listing.classes(), ElementsAre("10", "2", "B", "a", "é"));
  EXPECT_THAT(rows_of(found.listing),
              ElementsAre("0 10/1.webp", "1 2/a b.TIF", "2 B/A.JPEG", "3 a/z.jpg", "3 a/x/2.jpg",
                          "3 a/x-y/1.jpg", "3 a/x/y/1.jpg", "4 é/1.png"));
  EXPECT_THAT(found.warnings, ElementsAre());
}

TEST_F(Folders, MayHoldClutter) {
  touch({"set/.ipynb_checkpoints/1.jpg", "set/__MACOSX/a/1.jpg", "set/a/.ipynb_checkpoints/1.jpg",
         "set/a/@eaDir/1.jpg", "set/a/._1.jpg", "set/a/.DS_Store", "set/a/notes.txt", "set/a/jpg",
         "set/a/1.jpg", "set/b/Thumbs.db", "set/c/1.HEIC", "set/cover.png"});
  const FolderScan found = scan();
  EXPECT_THAT(rows_of(found.listing), ElementsAre("0 a/1.jpg", "1 c/1.HEIC"));
  EXPECT_THAT(found.warnings, ElementsAre(HasSubstr("cover.png"), HasSubstr("not classes: b")));
}

TEST_F(Folders, HaveTheirLinksFollowedButNotRoundInCircles) {
  touch({"set/a/1.jpg", "elsewhere/2.jpg", "other/3.jpg"});
  link("set/b", "../elsewhere");
  link("set/c", "nowhere");
  link("set/a/3.jpg", "../../other/3.jpg");
  link("set/a/4.jpg", "nowhere");
  link("set/a/self", ".");
  link("set/a/parent", "..");
  link("set/a/above", "../..");
  const FolderScan found = scan();
  EXPECT_THAT(rows_of(found.listing),
              ElementsAre("0 a/1.jpg", "0 a/3.jpg", "0 a/4.jpg", "1 b/2.jpg"));
  EXPECT_THAT(found.warnings, ElementsAre(HasSubstr("set/c")));
}

TEST_F(Folders, AreUnwrappedUnlessTheWrapperIsAClass) {
  touch({"set/zip/train/a/1.jpg", "set/zip/train/b/1.jpg", "set/__MACOSX/x", "set/zip/README"});
  EXPECT_THAT(scan().listing.classes(), ElementsAre("a", "b"));
  EXPECT_THAT(rows_of(scan({"x", "zip"}).listing),
              ElementsAre("1 zip/train/a/1.jpg", "1 zip/train/b/1.jpg"));
}

TEST_F(Folders, ForValidationAreLabelledByName) {
  touch({"set/a/1.jpg", "set/b/notes.txt", "set/c/1.jpg"});
  EXPECT_THAT(rows_of(scan({"a", "b", "c"}).listing), ElementsAre("0 a/1.jpg", "2 c/1.jpg"));
  touch({"set/d/1.jpg"});
  const auto match = [&] { std::ignore = scan({"a", "b", "c"}); };
  EXPECT_THAT(match, throws_saying<UsageError>("lack: 'd'"));
}

TEST_F(Folders, AreOneClassHoweverTheirAccentsAreEncoded) {
  touch({"set/cafe\u0301/deep/1.jpg"});
  EXPECT_THAT(rows_of(scan({"a", "caf\u00e9"}).listing), ElementsAre("1 cafe\u0301/deep/1.jpg"));
  touch({"set/caff/1.jpg"});
  EXPECT_THAT(scan().listing.classes(), ElementsAre("cafe\u0301", "caff"));
  touch({"set/caf\u00e9/1.jpg"});
  EXPECT_THAT(scan().listing.classes(), ElementsAre("caf\u00e9", "caff"));
  EXPECT_THAT(rows_of(scan().listing),
              ElementsAre("0 cafe\u0301/deep/1.jpg", "1 caff/1.jpg", "0 caf\u00e9/1.jpg"));
}

TEST(ClassNames, AreUtf8AndDifferForEachFolder) {
  const std::pair<std::string, std::string> cases[] = {{"pré 猫", "pré 猫"},
                                                       {"pr\xe9", R"(pr\xe9)"},
                                                       {R"(pr\xe9)", R"(pr\x5cxe9)"},
                                                       {R"(a\b\x)", R"(a\b\x)"},
                                                       {"\xed\xa0\x80", R"(\xed\xa0\x80)"}};
  for (const auto& [folder, name] : cases) {
    EXPECT_EQ(class_of_folder(folder), name);
    EXPECT_EQ(folder_of_class(name), folder);
  }
}

TEST_F(Folders, WithoutClassesAreRefusedWithTheLayout) {
  EXPECT_THAT([&] { std::ignore = scan(); }, throws_saying<UsageError>("No such file"));
  touch({"set/1.jpg"});
  EXPECT_THAT([&] { std::ignore = scan(); },
              throws_saying<UsageError>("only 1 image", "set/cat/001.jpg"));
}

TEST_F(Folders, AndFilesAreListedAsGiven) {
  touch({"set/b/1.jpg", "set/2.jpg", "photo", "none/notes.txt"});
  const std::string start = "-1 " + scratch.path().string();
  EXPECT_THAT(rows_of(scan_paths({scratch / "set/", scratch / "photo"}).listing),
              ElementsAre(start + "/set/2.jpg", start + "/set/b/1.jpg", start + "/photo"));
  EXPECT_THROW(std::ignore = scan_paths({scratch / "none"}), UsageError);
  EXPECT_THROW(std::ignore = scan_paths({scratch / "gone.jpg"}), UsageError);
}

Listing numbered_files(const std::vector<int>& counts) {
  Listing listing("root", {"a", "b", "c"});
  for (int label = 0; label < std::ssize(counts); ++label) {
    for (int i = 0; i < counts[label]; ++i) {
      listing.add(listing.classes()[label] + '/' + std::to_string(i) + ".jpg", label);
    }
  }
  return listing;
}

TEST(Listing, SplitsEachClassTheSameWayForEver) {
  const Listing all = numbered_files({10, 5, 1});
  const auto [training, validation] = all.split(0.2);
  EXPECT_THAT(rows_of(validation), ElementsAre("0 a/1.jpg", "0 a/8.jpg", "1 b/1.jpg"));
  std::vector<std::string> both = rows_of(training);
  std::ranges::copy(rows_of(validation), std::back_inserter(both));
  EXPECT_THAT(both, ::testing::UnorderedElementsAreArray(rows_of(all)));
  EXPECT_EQ(all.split(0.99).first.size(), 3);
  for (const double fraction : {0.0, 0.01, 1.0, -1.0, std::nan("")}) {
    EXPECT_THROW(std::ignore = all.split(fraction), UsageError) << fraction;
  }
}

TEST(Listing, TravelsWithoutItsRoot) {
  Listing sent = numbered_files({2, 0, 1});
  sent.add("c/new\nline \xff.jpg", 2);
  const Listing received = Listing::decode(sent.encode(), "mount");
  EXPECT_EQ(rows_of(received), rows_of(sent));
  EXPECT_EQ(received.classes(), sent.classes());
  EXPECT_EQ(received.path(0), "mount/a/0.jpg");
  EXPECT_EQ(received.fingerprint(), sent.fingerprint());
  EXPECT_NE(numbered_files({2, 0, 1}).fingerprint(), numbered_files({1, 0, 2}).fingerprint());
}

}  // namespace
}  // namespace lockstep::vision
