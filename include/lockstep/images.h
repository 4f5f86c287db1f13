#pragma once
#include <lockstep/data.h>
#include <lockstep/value_range.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace lockstep {

class Trainer;

namespace vision {
class Listing;
class Pipeline;
}  // namespace vision

struct ImageListOptions {
  /// With a Trainer, every rank must make the call: rank 0 lists the files for all, the other nodes
  /// confirm that they have the same, and all ranks throw together. Without, this process works
  /// alone.
  Trainer* trainer = nullptr;
  /// Reads every file once, the ranks sharing the work, and leaves out those that cannot be decoded
  /// with a warning. Otherwise a bad file stops the run when it is reached.
  bool skip_bad_images = false;
};

struct SkippedImage {
  std::filesystem::path path;
  std::string reason;
};

/// Image files in a fixed order, with their classes. Immutable, and cheap to copy.
/// Hidden entries and files without an image's extension are passed over; links are followed.
class ImageList {
 public:
  /// A folder for each class, labelled in torchvision's order. For a validation set, pass the
  /// training set's `classes`: labels are then matched by name. Throws UsageError for a folder with
  /// no images, or with a class that `classes` lacks.
  [[nodiscard]] static ImageList from_class_folders(const std::filesystem::path& folder,
                                                    const ImageListOptions& options = {},
                                                    const std::vector<std::string>& classes = {});
  /// These files, and the images beneath these folders, without labels. Throws UsageError for a
  /// path that does not exist or a folder with no images.
  [[nodiscard]] static ImageList from_paths(const std::vector<std::filesystem::path>& paths,
                                            const ImageListOptions& options = {});

  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] std::filesystem::path path(std::int64_t index) const;
  /// An index into classes(); -1 in a list from paths.
  [[nodiscard]] std::int64_t label(std::int64_t index) const;
  /// The folders' names. A byte that is not UTF-8 is spelled as `\xe9`.
  [[nodiscard]] const std::vector<std::string>& classes() const { return classes_; }
  /// The range that suits a training set's images of more than 8 bits, measured on a sample. Both
  /// parts of a split have the whole's. Unset in a list from paths or with given classes.
  [[nodiscard]] const std::optional<ValueRange>& value_range() const { return value_range_; }
  /// What skip_bad_images left out. Empty in the parts of a split.
  [[nodiscard]] const std::vector<SkippedImage>& skipped() const { return skipped_; }

  /// Training and validation lists, the second with `valid_fraction` of each class. The choice
  /// depends on the files' names alone. Throws UsageError if either would be empty.
  [[nodiscard]] std::pair<ImageList, ImageList> split(double valid_fraction) const;

 private:
  friend class ImageDataset;
  ImageList(vision::Listing listing, std::vector<SkippedImage> skipped,
            std::optional<ValueRange> value_range);

  std::shared_ptr<const vision::Listing> listing_;
  std::vector<std::string> classes_;
  std::vector<SkippedImage> skipped_;
  std::optional<ValueRange> value_range_;
};

enum class Interpolation : std::uint8_t { kBilinear, kBicubic };

/// How an image becomes a tensor. The defaults are those of most ImageNet weights.
struct ImageTransform {
  /// True, for training: a random resized crop and a random flip. False: the shorter side is
  /// resized to size / crop_fraction, and the centre is cut out.
  bool augment = false;
  int size = 224;  ///< The side of the square result.
  double crop_fraction = 0.875;
  Interpolation interpolation = Interpolation::kBilinear;
  std::array<double, 3> mean{0.485, 0.456, 0.406};  ///< Of red, green and blue, scaled to [0, 1].
  std::array<double, 3> std{0.229, 0.224, 0.225};
  /// Unset: the list's own. To validate or predict on another list, give the training list's.
  std::optional<ValueRange> value_range{};
  double min_crop_area = 0.08;  ///< With `augment`: the least part of the image that a crop keeps.
};

/// Batches whose `input` is float [N, 3, size, size], channels last, and whose `target` is the
/// int64 labels, if the list has any. Reading throws UsageError, with the path and the reason, for
/// a file that cannot be decoded.
class ImageDataset : public Dataset {
 public:
  /// Keeps up to `cache_bytes` of decoded images in this process, which changes no result.
  /// Throws UsageError for a transform that makes no sense, or if the images need a value range and
  /// neither the list nor the transform has one.
  explicit ImageDataset(ImageList images, const ImageTransform& transform = {},
                        std::int64_t cache_bytes = 0);

  [[nodiscard]] const ImageList& images() const { return images_; }

  [[nodiscard]] std::int64_t size() const override { return images_.size(); }
  [[nodiscard]] Sample get(std::int64_t index, Random& random) const override;
  /// Decodes straight into the batch, unless this is a subclass, which may have its own get.
  [[nodiscard]] Batch get_batch(
      std::span<const std::int64_t> indices,
      const std::function<Random(std::size_t)>& random_for) const override;
  /// Pixels go to a GPU as bytes, and are normalised there.
  [[nodiscard]] Batch get_packed_batch(
      std::span<const std::int64_t> indices,
      const std::function<Random(std::size_t)>& random_for) const override;
  void unpack(Batch& batch) const override;
  /// Of the classes and the files' names within their folder, which may therefore move.
  [[nodiscard]] std::string fingerprint() const override;
  /// Also of the files' sizes and a fixed sample of their bytes.
  [[nodiscard]] std::string contents_digest() const override;

 private:
  ImageList images_;
  int side_;
  std::shared_ptr<const vision::Pipeline> pipeline_;
};

}  // namespace lockstep
