#include "base/os/files.h"

#include <gmock/gmock.h>
#include <lockstep/error.h>

#include "base/hash.h"
#include "base/os/write_fence.h"
#include "support/scratch.h"

namespace lockstep {
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(Files, ReplaceLeavesOnlyTheNewBytes) {
  const testing::Scratch dir;
  const Path file = dir.write("a", "a longer old text");
  replace_file(file, "new");
  EXPECT_EQ(read_file(file, 100), "new");
  EXPECT_FALSE(exists(dir / "a.partial"));
}

TEST(Files, ReplaceSparesWhatALinkLeadsToAndIgnoresALeftOverPart) {
  const testing::Scratch dir;
  const Path other = dir.write("other", "old");
  create_symlink(other, dir / "a");
  create_symlink(other, dir / "a.partial");
  replace_file(dir / "a", "new", Access::kOwner);
  EXPECT_EQ(read_file(dir / "a", 100), "new");
  EXPECT_EQ(read_file(other, 100), "old");
  using std::filesystem::perms;
  EXPECT_EQ(status(dir / "a").permissions(), perms::owner_read | perms::owner_write);
}

TEST(Files, ReplaceStopsAtAFenceThatClosesAtAnyMoment) {
  const testing::Scratch dir;
  const Path file = dir.write("a", "old");
  for (int passes : {0, 1}) {
    const WriteFence fence(dir.path(), [&] {
      if (passes-- <= 0) throw Error("not ours", "stop");
    });
    EXPECT_THAT([&] { replace_file(file, "new"); }, ThrowsMessage<Error>(HasSubstr("not ours")));
    EXPECT_EQ(read_file(file, 100), "old");
  }
}

TEST(Files, ReadRefusesWhatIsMissingOrEndless) {
  EXPECT_THAT([] { (void)read_file("/no/such", 9); },
              ThrowsMessage<UsageError>(HasSubstr("/no/such: No such file")));
  EXPECT_THAT([] { (void)read_file("/dev/zero", 9); },
              ThrowsMessage<UsageError>(HasSubstr("limit of 9 bytes")));
}

TEST(Hash, MatchesThePublishedSha256Vector) {
  EXPECT_EQ(sha256_hex("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST(Hash, DerivedSeedsDependOnOrderAndLength) {
  EXPECT_NE(derive_seed({1, 2}), derive_seed({2, 1}));
  EXPECT_NE(derive_seed({0}), derive_seed({0, 0}));
}

}  // namespace lockstep
