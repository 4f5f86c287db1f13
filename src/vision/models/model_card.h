#pragma once
#include <lockstep/images.h>

#include <map>
#include <string>
#include <vector>

#include "base/os/files.h"
#include "vision/models/architectures.h"

namespace lockstep::vision {

using Metadata = std::map<std::string, std::string>;

/// All that is needed, besides the weights, to use a classifier on an image file.
struct ModelCard {
  std::string architecture;
  std::vector<std::string> classes;
  std::int64_t channels = 3;  ///< 1 is grey.
  std::int64_t height = 224;
  std::int64_t width = 224;
  double crop_fraction = ImageTransform{}.crop_fraction;
  Interpolation interpolation = ImageTransform{}.interpolation;
  std::array<double, 3> mean = ImageTransform{}.mean;
  std::array<double, 3> std = ImageTransform{}.std;
  ValueRange value_range{};

  /// Leaves the pixels in [0, 1].
  void drop_normalisation();
  [[nodiscard]] bool normalises() const;
  /// Throws UsageError unless the input is square.
  [[nodiscard]] ImageTransform transform(bool augment) const;
};

/// "0", "1", ...
[[nodiscard]] std::vector<std::string> numbered_classes(std::int64_t count);

/// The card as the metadata of a safetensors file. docs/images.md describes it.
[[nodiscard]] Metadata to_metadata(const ModelCard& card);
[[nodiscard]] bool has_card(const Metadata& metadata);
/// Throws UsageError, naming `origin`.
[[nodiscard]] ModelCard card_from_metadata(const Metadata& metadata, const std::string& origin);

/// The card as one text, to be sent to other ranks, and back.
[[nodiscard]] std::string encode_card(const ModelCard& card);
[[nodiscard]] ModelCard decode_card(const std::string& text);

/// Takes over the preprocessing and any class names in timm's config.json. Another library's file
/// of that name changes nothing. Throws UsageError.
void apply_timm_config(const Path& file, ModelCard& card);

}  // namespace lockstep::vision
