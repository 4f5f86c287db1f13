#include "vision/listing/collectives.h"

#include <lockstep/error.h>

#include <atomic>
#include <barrier>
#include <future>

#include "samples.h"
#include "support/scratch.h"

namespace lockstep::vision {
namespace {

/// Runs `work` on a thread for each rank.
template <typename Work>
auto on_ranks(int size, const Work& work) {
  std::vector<std::string> posted(size);
  std::barrier<> all_here(size);
  std::vector<std::future<decltype(work(Collectives{}))>> results;
  for (int rank = 0; rank < size; ++rank) {
    const auto gather = [&, rank](const std::string& text) {
      posted[rank] = text;
      all_here.arrive_and_wait();
      std::vector<std::string> texts = posted;
      all_here.arrive_and_wait();
      return texts;
    };
    const auto broadcast = [gather](const std::string& text) { return gather(text).front(); };
    results.push_back(
        std::async(std::launch::async, work, Collectives{rank, size, gather, broadcast}));
  }
  for (const auto& result : results) result.wait();
  return results;
}

struct Copies : ::testing::Test {
  Copies() {
    for (const char* name : {"one/a/1.jpg", "one/b/2.jpg", "two/a/1.jpg", "two/b/2.jpg"}) {
      scratch.write(name, "");
    }
  }

  auto list(const std::vector<std::string>& roots) {
    return on_ranks(static_cast<int>(roots.size()), [&](const Collectives& collectives) {
      const Path root = scratch / roots[collectives.rank];
      return list_together(collectives, root, [&] {
        ++surveys;
        return scan_class_folders(root, {});
      });
    });
  }

  testing::Scratch scratch;
  std::atomic<int> surveys = 0;
};

TEST_F(Copies, ThatAreOneFolderAreListedOnce) {
  std::filesystem::create_symlink("one", scratch / "mount");
  EXPECT_EQ(list({"one", "one", "mount"})[2].get().path(1), scratch / "mount/b/2.jpg");
  EXPECT_EQ(surveys, 1);
}

TEST_F(Copies, AreListedOnceEach) {
  for (auto& result : list({"one", "one", "two", "two"})) EXPECT_EQ(result.get().size(), 2);
  EXPECT_EQ(surveys, 2);
}

TEST_F(Copies, ThatDifferFailOnEveryRank) {
  scratch.write("two/a/3.jpg", "");
  for (auto& result : list({"one", "one", "two", "two"})) {
    EXPECT_THAT([shared = result.share()] { shared.get(); },
                throws_saying<UsageError>("ranks 0-1: 2 images",
                                          "ranks 2-3: 3 images, among them a/3.jpg"));
  }
  EXPECT_THAT([shared = list({"two", "one"})[0].share()] { shared.get(); },
              throws_saying<UsageError>("rank 1: 2 images, without a/3.jpg"));
}

TEST_F(Copies, ThatAreMissingFailOnEveryRank) {
  for (auto& result : list({"gone", "one"})) EXPECT_THROW(result.get(), UsageError);
  for (auto& result : list({"one", "gone"})) {
    EXPECT_THAT([shared = result.share()] { shared.get(); },
                throws_saying<UsageError>("on rank 1, cannot read"));
  }
}

TEST(MeasureRange, IsTheSameForAnyRanksAndPassesOverBadFiles) {
  const testing::Scratch scratch;
  Listing listing(scratch.path());
  for (int i = 0; i < 5; ++i) {
    listing.add(std::to_string(i), kNoLabel);
    scratch.write(listing.name(i), deep_pgm({260 + i, 363 + i}).substr(0, i == 2 ? 14 : 99));
  }
  for (const int ranks : {1, 3, 7}) {
    const auto measure = [&](const Collectives& all) { return measure_range(all, listing, 2); };
    for (auto& result : on_ranks(ranks, measure)) EXPECT_EQ(result.get(), (ValueRange{260, 367}));
  }
}

TEST(FindBadFiles, GivesEveryRankAllOfThem) {
  const testing::Scratch scratch;
  const std::string good = sample_jpeg({16, 16});
  Listing listing(scratch.path());
  for (int i = 0; i < 10; ++i) {
    listing.add(std::to_string(i), kNoLabel);
    scratch.write(listing.name(i), good.substr(0, i == 2 ? 0 : good.size() - (i == 9 ? 5 : 0)));
  }
  const std::vector<BadFile> expected{{2, "the file is empty"}, {9, "the JPEG file is truncated"}};
  for (const int ranks : {1, 3, 12}) {
    const auto find = [&](const Collectives& collectives) {
      return find_bad_files(collectives, listing, 2);
    };
    for (auto& result : on_ranks(ranks, find)) EXPECT_EQ(result.get(), expected);
  }
}

}  // namespace
}  // namespace lockstep::vision
