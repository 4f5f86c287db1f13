#include "vision/models/model_card.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/json.h"

namespace lockstep::vision {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kMostConfigBytes = std::size_t{16} << 20U;
constexpr std::array<double, 3> kZeros{0, 0, 0};
constexpr std::array<double, 3> kOnes{1, 1, 1};

std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void require(bool holds, const char* complaint) {
  if (!holds) throw std::runtime_error(complaint);
}

/// The keys are those of timm's `pretrained_cfg`. One that is absent leaves the card's value.
void read_preprocessing(const Json& json, ModelCard& card) {
  const auto [channels, height, width] =
      json.value("input_size", std::array<std::int64_t, 3>{card.channels, card.height, card.width});
  require(channels == 1 || channels == 3, "input_size must have 1 or 3 channels");
  require(std::min(height, width) >= 1 && std::max(height, width) <= kLargestImageSize,
          "input_size must have sides from 1 to 8192");
  card.channels = channels;
  card.height = height;
  card.width = width;
  card.crop_fraction = json.value("crop_pct", card.crop_fraction);
  require(card.crop_fraction > 0 && card.crop_fraction <= 1, "crop_pct must be in (0, 1]");
  const std::string interpolation = json.value("interpolation", "bilinear");
  require(interpolation == "bilinear" || interpolation == "bicubic",
          "interpolation must be bilinear or bicubic");
  card.interpolation =
      interpolation == "bicubic" ? Interpolation::kBicubic : Interpolation::kBilinear;
  card.mean = json.value("mean", card.mean);
  card.std = json.value("std", card.std);
  require(std::ranges::min(card.std) > 0, "std must be above 0");
  if (json.contains("value_range")) {  // Not one of timm's keys.
    const auto [black, white] = json.at("value_range").get<std::array<double, 2>>();
    require(black < white, "value_range must rise");
    card.value_range = {black, white};
  }
}

}  // namespace

void ModelCard::drop_normalisation() {
  mean = kZeros;
  std = kOnes;
}

bool ModelCard::normalises() const { return mean != kZeros || std != kOnes; }

ImageTransform ModelCard::transform(bool augment) const {
  if (height != width) {
    throw UsageError(
        fmt::format("the model takes {}x{} images, and files are cut to squares", height, width),
        "train it with --image-size");
  }
  return {augment, static_cast<int>(height), crop_fraction, interpolation, mean, std, value_range};
}

std::vector<std::string> numbered_classes(std::int64_t count) {
  std::vector<std::string> names;
  names.reserve(count);
  for (std::int64_t i = 0; i < count; ++i) names.push_back(std::to_string(i));
  return names;
}

Metadata to_metadata(const ModelCard& card) {
  const bool bicubic = card.interpolation == Interpolation::kBicubic;
  Json preprocessing{{"input_size", {card.channels, card.height, card.width}},
                     {"crop_pct", card.crop_fraction},
                     {"interpolation", bicubic ? "bicubic" : "bilinear"},
                     {"mean", card.mean},
                     {"std", card.std}};
  if (!card.value_range.is_full_scale()) {
    preprocessing["value_range"] = {card.value_range.black, card.value_range.white};
  }
  return {{"architecture", card.architecture},
          {"classes", dump(card.classes)},
          {"preprocessing", dump(preprocessing)}};
}

bool has_card(const Metadata& metadata) {
  return metadata.contains("architecture") && metadata.contains("classes") &&
         metadata.contains("preprocessing");
}

ModelCard card_from_metadata(const Metadata& metadata, const std::string& origin) {
  try {
    const Json fields =
        parse_json_object(fmt::format(R"({{"classes":{},"preprocessing":{}}})",
                                      metadata.at("classes"), metadata.at("preprocessing")),
                          "it");
    ModelCard card{.architecture = metadata.at("architecture"), .classes = fields.at("classes")};
    require(!card.classes.empty(), "it has no classes");
    read_preprocessing(fields.at("preprocessing"), card);
    return card;
  } catch (const std::exception& error) {
    throw UsageError(fmt::format("cannot use the metadata of {}: {}", origin, error.what()),
                     "use the model as `lockstep train` wrote it");
  }
}

std::string encode_card(const ModelCard& card) { return dump(to_metadata(card)); }

ModelCard decode_card(const std::string& text) {
  return card_from_metadata(Json::parse(text).get<Metadata>(), "rank 0's model");
}

void apply_timm_config(const Path& file, ModelCard& card) {
  std::string text = read_file(file, kMostConfigBytes);
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  try {
    const Json config = parse_json_object(text, "it");
    if (!config.contains("pretrained_cfg")) return;
    read_preprocessing(config.at("pretrained_cfg"), card);
    const Json& names = json_member(config, "label_names");
    if (names.is_array() && names.size() == card.classes.size()) card.classes = names;
  } catch (const std::exception& error) {
    throw UsageError(fmt::format("cannot use {}: {}", file.string(), error.what()),
                     "mend it, or move it away from the weights");
  }
}

}  // namespace lockstep::vision
