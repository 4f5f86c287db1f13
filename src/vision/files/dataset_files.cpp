#include "vision/files/dataset_files.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <array>
#include <map>
#include <utility>
#include <vector>

#include "base/console.h"
#include "base/text.h"
#include "vision/files/cifar.h"
#include "vision/files/download.h"
#include "vision/files/idx.h"

namespace lockstep::vision {
namespace {

constexpr const char* kFashionMnistUrl =
    "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com";
constexpr const char* kTrainImages = "train-images-idx3-ubyte";
constexpr const char* kTrainLabels = "train-labels-idx1-ubyte";
constexpr const char* kTestImages = "t10k-images-idx3-ubyte";
constexpr const char* kTestLabels = "t10k-labels-idx1-ubyte";
constexpr int kIdxClasses = 10;

/// Each file, with the SHA-256 of its decompressed content.
constexpr std::array<std::pair<const char*, const char*>, 4> kFashionMnistFiles{{
    {kTrainImages, "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888"},
    {kTrainLabels, "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9"},
    {kTestImages, "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b"},
    {kTestLabels, "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34"},
}};

struct Layout {
  std::vector<std::string> folders;  ///< Where in --data-dir the files may be, besides its top.
  std::vector<std::string> train;
  std::vector<std::string> test;
};

Layout layout_of(const std::string& name) {
  const auto idx = [&](const std::string& torchvision_name) {
    return Layout{.folders = {torchvision_name + "/raw", torchvision_name, name, "raw"},
                  .train = {kTrainImages, kTrainLabels},
                  .test = {kTestImages, kTestLabels}};
  };
  if (name == "fashion-mnist") return idx("FashionMNIST");
  if (name == "mnist") return idx("MNIST");
  if (name == "cifar10") {
    return {.folders = {"cifar-10-batches-bin", name, name + "/cifar-10-batches-bin"},
            .train = {"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin",
                      "data_batch_4.bin", "data_batch_5.bin"},
            .test = {"test_batch.bin"}};
  }
  throw UsageError(fmt::format("there is no dataset named '{}'", name),
                   "use fashion-mnist, mnist or cifar10");
}

std::vector<std::string> all_files(const Layout& layout) {
  std::vector<std::string> names = layout.train;
  names.insert(names.end(), layout.test.begin(), layout.test.end());
  return names;
}

/// A directory's files, found by their usual names whatever their letter case, with or without
/// ".gz", and with ".idx" for "-idx". A directory that cannot be read has none.
class Listing {
 public:
  explicit Listing(const Path& directory) {
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator(directory, ignored)) {
      if (!entry.is_regular_file(ignored)) continue;
      std::string name = to_lower(entry.path().filename().string());
      if (name.ends_with(".gz")) name.resize(name.size() - 3);
      if (const auto dot = name.find(".idx"); dot != std::string::npos) name[dot] = '-';
      // The least path wins, whatever the directory's order: "x" before "x.gz", which is slower.
      Path& file = files_[name];
      if (file.empty() || entry.path() < file) file = entry.path();
    }
  }

  [[nodiscard]] const Path& at(const std::string& name) const { return files_.at(name); }

  [[nodiscard]] std::vector<std::string> missing(std::vector<std::string> names) const {
    std::erase_if(names, [&](const std::string& name) { return files_.contains(name); });
    return names;
  }

 private:
  std::map<std::string, Path> files_;
};

struct Candidate {
  Path directory;
  std::vector<std::string> missing;
};

/// The first of `root` and its usual folders that lacks the fewest files.
Candidate best_candidate(const Layout& layout, const Path& root) {
  const std::vector<std::string> names = all_files(layout);
  Candidate best{.directory = root, .missing = Listing(root).missing(names)};
  for (const std::string& folder : layout.folders) {
    auto missing = Listing(root / folder).missing(names);
    if (missing.size() < best.missing.size()) {
      best = {.directory = root / folder, .missing = std::move(missing)};
    }
  }
  return best;
}

[[noreturn]] void throw_not_found(const std::string& name, const std::string& cause) {
  const Layout layout = layout_of(name);
  throw UsageError(
      cause, fmt::format("give --data-dir a directory that holds, itself or in {}/, these files, "
                         "gzipped or not: {}{}",
                         layout.folders.front(), join(all_files(layout), ", "),
                         name == "cifar10" ? " (unpack the binary edition, not Python's)" : ""));
}

[[noreturn]] void throw_incomplete(const std::string& name, const Candidate& candidate) {
  const std::string directory = candidate.directory.string();
  std::error_code error;
  const std::filesystem::directory_iterator probe(candidate.directory, error);
  if (error) {
    throw_not_found(name,
                    fmt::format("cannot look for {} in {}: {}", name, directory, error.message()));
  }
  if (candidate.missing.size() == all_files(layout_of(name)).size()) {
    throw_not_found(name, fmt::format("{} holds none of the files of {}", directory, name));
  }
  throw_not_found(name,
                  fmt::format("{} lacks {} of {}", directory, join(candidate.missing, ", "), name));
}

void download_fashion_mnist(const std::string& base_url, const Path& directory) {
  console::info(
      fmt::format("Downloading Fashion-MNIST from {} to {}", base_url, directory.string()));
  for (const auto& [name, sha256] : kFashionMnistFiles) {
    if (Listing(directory).missing({name}).empty()) continue;
    const std::string file = fmt::format("{}.gz", name);
    download_file(
        {.url = fmt::format("{}/{}", base_url, file),
         .sha256 = sha256,
         .remedy = "give --data-dir a copy of Fashion-MNIST, install Debian's "
                   "dataset-fashion-mnist, or set LOCKSTEP_FASHION_MNIST_URL to a mirror"},
        directory / file);
  }
}

}  // namespace

DatasetSources dataset_sources(const Environment& env) {
  DatasetSources sources{.fashion_mnist_url = variable(env, "LOCKSTEP_FASHION_MNIST_URL")};
  while (sources.fashion_mnist_url.ends_with('/')) sources.fashion_mnist_url.pop_back();
  if (sources.fashion_mnist_url.empty()) sources.fashion_mnist_url = kFashionMnistUrl;

  if (const Path cache = variable(env, "XDG_CACHE_HOME"); !cache.empty()) {
    sources.cache = cache / "lockstep/datasets";
  } else if (const Path home = variable(env, "HOME"); !home.empty()) {
    sources.cache = home / ".cache/lockstep/datasets";
  }
  return sources;
}

Path locate_dataset(const std::string& name, const Path& data_dir, const DatasetSources& sources) {
  const Layout layout = layout_of(name);
  if (!data_dir.empty()) {
    const Candidate found = best_candidate(layout, data_dir);
    if (!found.missing.empty()) throw_incomplete(name, found);
    return found.directory;
  }
  for (const Path& root : {sources.system, sources.cache}) {
    if (root.empty()) continue;
    const Candidate found = best_candidate(layout, root / name);
    if (found.missing.empty()) return found.directory;
  }
  if (name != "fashion-mnist") throw_not_found(name, name + " needs --data-dir");
  if (sources.cache.empty()) {
    throw_not_found(name, "there is nowhere to download fashion-mnist to: HOME is not set");
  }
  download_fashion_mnist(sources.fashion_mnist_url, sources.cache / name);
  return sources.cache / name;
}

ImageSet read_dataset(const std::string& name, const Path& directory, Split split) {
  const Layout layout = layout_of(name);
  const Listing listing(directory);
  if (auto missing = listing.missing(all_files(layout)); !missing.empty()) {
    throw_incomplete(name, {.directory = directory, .missing = std::move(missing)});
  }
  std::vector<Path> files;
  for (const std::string& file : split == Split::kTrain ? layout.train : layout.test) {
    files.push_back(listing.at(file));
  }
  if (name == "cifar10") return read_cifar10(files);
  ImageSet set = read_idx(files[0], files[1], kIdxClasses);
  if (split == Split::kTest) check_same_idx_image_size(files[0], listing.at(kTrainImages));
  return set;
}

}  // namespace lockstep::vision
