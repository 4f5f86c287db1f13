#include "vision/job/image_data.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/scalar_tensor.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <lockstep/trainer.h>

#include "base/hash.h"
#include "base/text.h"
#include "vision/files/dataset_files.h"

namespace lockstep::vision {
namespace {

constexpr const char* kSynthetic = "synthetic";
constexpr int kClasses = 10;

constexpr std::int64_t synthetic_count(Split split) { return split == Split::kTrain ? 8192 : 1024; }

/// Ten fixed random patterns under noise: the same on every machine, whatever the run's seed.
ImageSet synthetic_images(Split split) {
  constexpr std::int64_t kSide = 28;
  constexpr std::int64_t kPixels = kSide * kSide;
  ImageSet images{.count = synthetic_count(split),
                  .channels = 1,
                  .height = kSide,
                  .width = kSide,
                  .classes = kClasses};
  Random for_patterns(0);
  std::vector<std::uint8_t> patterns(kClasses * kPixels);
  for (std::uint8_t& pixel : patterns) pixel = for_patterns() % 48;

  Random random(split == Split::kTrain ? 1 : 2);
  images.pixels.reserve(images.count * kPixels);
  for (std::int64_t image = 0; image < images.count; ++image) {
    const auto label = images.labels.emplace_back(random.below(kClasses));
    for (std::int64_t pixel = 0; pixel < kPixels; ++pixel) {
      images.pixels.push_back(patterns[label * kPixels + pixel] + random() % 160);
    }
  }
  return images;
}

at::Tensor pixels_of(ImageSet images) {
  const auto owner = std::make_shared<ImageSet>(std::move(images));
  return at::from_blob(
      owner->pixels.data(), {owner->count, owner->channels, owner->height, owner->width},
      [owner](void*) {}, at::kByte);
}

at::Tensor labels_of(ImageSet& images) {
  return at::from_blob(images.labels.data(), {images.count}, at::kByte).to(at::kLong);
}

/// In each class, a fixed grid of colours under noise, made when asked for: at 224 pixels the set
/// would take over a gigabyte.
class SyntheticColours : public Dataset {
 public:
  SyntheticColours(Split split, std::int64_t side) : split_(split), side_(side) {}

  [[nodiscard]] std::int64_t size() const override { return synthetic_count(split_); }

  [[nodiscard]] Sample get(std::int64_t index, Random& /*random*/) const override {
    constexpr std::int64_t kCells = 4;  // On a side.
    Random noise(derive_seed({static_cast<std::int64_t>(split_), index}));
    const std::int64_t label = noise.below(kClasses);
    std::array<std::uint8_t, 3 * kCells * kCells> grid{};
    Random for_grid(label);
    for (std::uint8_t& value : grid) value = for_grid() % 96;

    const at::Tensor image = at::empty({3, side_, side_}, at::kByte);
    auto* pixel = image.data_ptr<std::uint8_t>();
    for (std::int64_t row = 0; row < 3 * side_; ++row) {
      const std::uint8_t* const cells = &grid.at(row * kCells / side_ * kCells);
      for (std::int64_t x = 0; x < side_; ++x) *pixel++ = cells[x * kCells / side_] + noise() % 160;
    }
    return {image, at::scalar_tensor(label, at::kLong)};
  }

 private:
  Split split_;
  std::int64_t side_;
};

std::vector<std::string> class_names(const std::string& dataset, int count) {
  if (dataset == "fashion-mnist" && count == kClasses) {
    return split("T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot",
                 ',');
  }
  if (dataset == "cifar10" && count == kClasses) {
    return split("airplane,automobile,bird,cat,deer,dog,frog,horse,ship,truck", ',');
  }
  return numbered_classes(count);
}

std::pair<ImageSet, ImageSet> read_splits(const std::string& name, const Path& data_dir) {
  if (name == kSynthetic) return {synthetic_images(Split::kTrain), synthetic_images(Split::kTest)};
  const Path directory = locate_dataset(name, data_dir);
  ImageSet train = read_dataset(name, directory, Split::kTrain);
  ImageSet test = read_dataset(name, directory, Split::kTest);
  if (train.height != test.height || train.width != test.width) {
    throw UsageError(
        fmt::format("in {}, training images are {}x{} and test images {}x{}", directory.string(),
                    train.height, train.width, test.height, test.width),
        "use both splits of one dataset");
  }
  return {std::move(train), std::move(test)};
}

enum Part : std::uint8_t { kClassCount, kTrainLabels, kTestLabels, kTrainPixels, kTestPixels };

std::vector<at::Tensor> read_parts(const std::string& name, const Path& data_dir) {
  auto [train, test] = read_splits(name, data_dir);
  return {at::scalar_tensor(std::max(train.classes, test.classes), at::kInt), labels_of(train),
          labels_of(test), pixels_of(std::move(train)), pixels_of(std::move(test))};
}

}  // namespace

ImageData open_named_dataset(const Job& job, Trainer* trainer, ModelCard& card) {
  const std::string name = job.dataset.value_or(kSynthetic);
  const bool is_for_photos = is_resnet(card.architecture) || is_timm(card.architecture);
  if (!is_for_photos) card.drop_normalisation();
  if (name == kSynthetic && !job.is_small()) {
    card.classes = numbered_classes(kClasses);
    card.height = card.width = job.image_size.value_or(card.height);
    return {std::make_shared<SyntheticColours>(Split::kTrain, card.height),
            std::make_shared<SyntheticColours>(Split::kTest, card.height)};
  }
  const auto read = [&] { return read_parts(name, job.data_dir); };
  const auto parts = trainer != nullptr ? trainer->load_once_per_node(read) : read();
  const at::Tensor& train = parts[kTrainPixels];
  card.classes = class_names(name, parts[kClassCount].item<int>());
  card.channels = is_for_photos ? 3 : train.size(1);
  card.height = job.image_size.value_or(train.size(2));
  card.width = job.image_size.value_or(train.size(3));
  return {std::make_shared<TensorDataset>(train, parts[kTrainLabels]),
          std::make_shared<TensorDataset>(parts[kTestPixels], parts[kTestLabels])};
}

ImageFolders list_folders(const Job& job, Trainer* trainer) {
  const ImageListOptions options{.trainer = trainer, .skip_bad_images = job.skip_bad_images};
  const ImageList all = ImageList::from_class_folders(job.train_images, options);
  ImageFolders folders{.train = all, .skipped = all.skipped()};
  if (job.valid_fraction) {
    std::tie(folders.train, folders.validation) = all.split(*job.valid_fraction);
  } else if (!job.valid_images.empty()) {
    const ImageList other = ImageList::from_class_folders(job.valid_images, options, all.classes());
    folders.skipped.insert(folders.skipped.end(), other.skipped().begin(), other.skipped().end());
    folders.validation = other;
  }
  return folders;
}

ImageData open_folders(const Job& job, const ImageFolders& folders, ModelCard& card) {
  card.classes = folders.train.classes();
  card.height = card.width = job.image_size.value_or(card.height);
  if (job.is_small()) card.drop_normalisation();
  if (job.is_small() && !card.value_range.is_full_scale()) {
    // Such classes often differ in brightness alone, which is slow to learn from values all above
    // 0.
    card.mean.fill(0.5);
    card.std.fill(0.25);
  }
  const auto open = [&](const ImageList& images, bool augment) {
    const std::int64_t all =
        folders.train.size() + (folders.validation ? folders.validation->size() : 0);
    const std::int64_t cache_bytes = job.image_cache_mb * 1'000'000 / all * images.size();
    ImageTransform transform = card.transform(augment);
    transform.min_crop_area = job.min_crop_area;
    return std::make_shared<ImageDataset>(images, transform, cache_bytes);
  };
  return {open(folders.train, job.augment == true),
          folders.validation ? open(*folders.validation, false) : nullptr};
}

}  // namespace lockstep::vision
