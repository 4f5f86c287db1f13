#include "vision/files/dataset_files.h"

#include "vision/files/fixtures.h"

namespace lockstep::testing {
namespace {

/// 3 training images and 2 test images of 4 x 4.
void write_idx_dataset(const Scratch& scratch, const Path& folder, const std::string& dash = "-",
                       const std::string& suffix = "") {
  for (const auto& [split, count] : {std::pair{"train", 3U}, std::pair{"t10k", 2U}}) {
    const auto name = [&](const std::string& kind, const std::string& idx) {
      return folder / std::string(split).append(kind).append(dash).append(idx).append(suffix);
    };
    scratch.write(name("-images", "idx3-ubyte"),
                  gzipped(idx_file({count, 4, 4}, counting(std::size_t{count} * 16))));
    scratch.write(name("-labels", "idx1-ubyte"), idx_file({count}, counting(count)));
  }
}

/// Sources that can reach nothing outside `scratch`.
DatasetSources sources_in(const Scratch& scratch) {
  return {.system = scratch / "system", .cache = scratch / "cache"};
}

TEST(DatasetFiles, FindsTheUsualLayoutsAndSpellings) {
  struct Case {
    std::string dataset, folder, dash, suffix;
  };
  const std::vector<Case> cases = {{"fashion-mnist", "data", "-", ""},
                                   {"fashion-mnist", "data/FashionMNIST/raw", "-", ".gz"},
                                   {"mnist", "data/MNIST/raw", ".", ""},
                                   {"mnist", "data/raw", ".", ".GZ"}};
  for (const Case& c : cases) {
    const Scratch scratch;
    write_idx_dataset(scratch, c.folder, c.dash, c.suffix);
    const Path directory = locate_dataset(c.dataset, scratch / "data", sources_in(scratch));
    EXPECT_EQ(directory, scratch / c.folder);
    EXPECT_THAT(read_dataset(c.dataset, directory, Split::kTrain).labels,
                ::testing::ElementsAre(1, 2, 3));
    EXPECT_EQ(as_text(read_dataset(c.dataset, directory, Split::kTest).pixels), counting(32));
  }
}

TEST(DatasetFiles, ReadsAllOfCifarsBatches) {
  const Scratch scratch;
  for (int i = 1; i <= 5; ++i) {
    scratch.write("cifar-10-batches-bin/data_batch_" + std::to_string(i) + ".bin", cifar_record(i));
  }
  const auto locate = [&] {
    return locate_dataset("cifar10", scratch.path(), sources_in(scratch));
  };
  EXPECT_THAT(locate, fails_with("cifar-10-batches-bin lacks test_batch.bin"));
  scratch.write("cifar-10-batches-bin/test_batch.bin", cifar_record(7));
  EXPECT_THAT(read_dataset("cifar10", locate(), Split::kTrain).labels,
              ::testing::ElementsAre(1, 2, 3, 4, 5));
  EXPECT_THAT(read_dataset("cifar10", locate(), Split::kTest).labels, ::testing::ElementsAre(7));
}

TEST(DatasetFiles, NeverLooksBeyondTheDirectoryGiven) {
  const Scratch scratch;
  write_idx_dataset(scratch, "system/fashion-mnist");
  write_idx_dataset(scratch, "data/MNIST/raw");
  const auto locate_in = [&](const char* folder) {
    return [&, folder] {
      return locate_dataset("fashion-mnist", scratch / folder, sources_in(scratch));
    };
  };
  EXPECT_THAT(locate_in("data"), fails_with("data holds none of the files of fashion-mnist",
                                            "FashionMNIST/raw/", "t10k-labels-idx1-ubyte"));
  EXPECT_THAT(locate_in("typo"), fails_with("typo: No such file or directory", "--data-dir"));
}

TEST(DatasetFiles, PrefersTheSystemsCopyToTheCache) {
  const Scratch scratch;
  const auto locate = [&] { return locate_dataset("mnist", {}, sources_in(scratch)); };
  EXPECT_THAT(locate, fails_with("mnist needs --data-dir", "train-images-idx3-ubyte"));
  write_idx_dataset(scratch, "cache/mnist");
  EXPECT_EQ(locate(), scratch / "cache/mnist");
  write_idx_dataset(scratch, "system/mnist");
  EXPECT_EQ(locate(), scratch / "system/mnist");
}

TEST(DatasetFiles, RefusesSplitsWhoseImagesDifferInSize) {
  const Scratch scratch;
  write_idx_dataset(scratch, ".");
  scratch.write("t10k-images-idx3-ubyte", idx_file({2, 2, 8}, counting(32)));
  EXPECT_THAT([&] { return read_dataset("mnist", scratch.path(), Split::kTest); },
              fails_with("t10k-images-idx3-ubyte holds images of 2 x 8", "images of 4 x 4"));
}

TEST(DatasetFiles, TakesItsSourcesFromTheEnvironment) {
  EXPECT_EQ(dataset_sources({}).cache, "");
  EXPECT_EQ(dataset_sources({{"HOME", "/h"}}).cache, "/h/.cache/lockstep/datasets");
  EXPECT_EQ(dataset_sources({{"HOME", "/h"}, {"XDG_CACHE_HOME", "/c"}}).cache,
            "/c/lockstep/datasets");
  EXPECT_EQ(
      dataset_sources({{"LOCKSTEP_FASHION_MNIST_URL", "http://127.0.0.1/a/"}}).fashion_mnist_url,
      "http://127.0.0.1/a");
}

}  // namespace
}  // namespace lockstep::testing
