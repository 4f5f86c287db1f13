#include <ATen/Parallel.h>
#include <ATen/ops/addcmul.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <lockstep/images.h>

#include <cmath>
#include <typeinfo>

#include "vision/images/pipeline.h"
#include "vision/listing/collectives.h"
#include "vision/listing/contents_digest.h"
#include "vision/listing/listing.h"

namespace lockstep {
namespace {

constexpr int kLargestSize = 8192;
constexpr double kLeastCropFraction = 0.01;

/// A validation or prediction list is never stretched by its own values, which would show the model
/// other pixels than training did.
ValueRange range_for(const ImageTransform& transform, const ImageList& images,
                     const vision::Listing& listing) {
  if (const std::optional<ValueRange>& given = transform.value_range) {
    if (given->is_full_scale()) return *given;
    if (given->black < given->white && std::isfinite(given->white - given->black)) return *given;
    throw UsageError(fmt::format("the value range is {} to {}", given->black, given->white),
                     "give finite values, with black below white");
  }
  if (const std::optional<ValueRange>& measured = images.value_range()) return *measured;
  const ValueRange used = vision::measure_range({}, listing, at::get_num_threads());
  if (used.is_full_scale()) return used;
  throw UsageError(
      fmt::format("{} and the images with it have values from {:g} to {:g}, and nothing says which "
                  "values were black and white in training",
                  images.path(0).string(), used.black, used.white),
      "set the ImageTransform's value_range to the training list's value_range(), or to "
      "ValueRange{} for each file's full scale");
}

vision::PipelineOptions pipeline_options(const ImageTransform& transform, ValueRange value_range) {
  if (transform.size < 1 || transform.size > kLargestSize) {
    throw UsageError(fmt::format("the image size is {}", transform.size),
                     fmt::format("give a size from 1 to {}", kLargestSize));
  }
  const double fraction = transform.crop_fraction;
  if (std::isnan(fraction) || fraction < kLeastCropFraction || fraction > 1) {
    throw UsageError(fmt::format("the crop fraction is {}", fraction),
                     fmt::format("give a number from {} to 1", kLeastCropFraction));
  }
  if (const double area = transform.min_crop_area; std::isnan(area) || area <= 0 || area > 1) {
    throw UsageError(fmt::format("the least crop area is {}", area),
                     "give a number above 0 and up to 1");
  }
  vision::Levels levels;
  for (std::size_t channel = 0; channel < 3; ++channel) {
    const double mean = transform.mean[channel];
    const double deviation = transform.std[channel];
    levels.gain[channel] = static_cast<float>(1 / (255 * deviation));
    levels.bias[channel] = static_cast<float>(-mean / deviation);
    if (levels.gain[channel] > 0 && std::isfinite(levels.gain[channel] + levels.bias[channel])) {
      continue;
    }
    throw UsageError(fmt::format("channel {} has mean {} and std {}", channel, mean, deviation),
                     "give three finite means and three deviations above 0");
  }
  const bool bicubic = transform.interpolation == Interpolation::kBicubic;
  return {transform.augment,
          transform.size,
          fraction,
          bicubic ? vision::Filter::kBicubic : vision::Filter::kBilinear,
          levels,
          value_range,
          transform.min_crop_area};
}

at::Tensor empty_images(std::int64_t count, std::int64_t side,
                        at::TensorOptions options = at::kFloat) {
  return at::empty({count, 3, side, side}, options, at::MemoryFormat::ChannelsLast);
}

at::Tensor labels_of(const ImageList& images, std::span<const std::int64_t> indices) {
  if (images.classes().empty()) return {};
  at::Tensor labels = at::empty({std::ssize(indices)}, at::kLong);
  std::ranges::transform(indices, labels.data_ptr<std::int64_t>(),
                         [&](std::int64_t index) { return images.label(index); });
  return labels;
}

}  // namespace

ImageDataset::ImageDataset(ImageList images, const ImageTransform& transform,
                           std::int64_t cache_bytes)
    : images_(std::move(images)),
      side_(transform.size),
      pipeline_(std::make_shared<const vision::Pipeline>(
          pipeline_options(transform, range_for(transform, images_, *images_.listing_)),
          cache_bytes)) {}

Sample ImageDataset::get(std::int64_t index, Random& random) const {
  Sample sample{empty_images(1, side_)[0]};
  pipeline_->load(
      images_.path(index), index, [&] { return random.uniform(); }, sample.input.data_ptr<float>());
  if (!images_.classes().empty())
    sample.target = at::scalar_tensor(images_.label(index), at::kLong);
  return sample;
}

Batch ImageDataset::get_batch(std::span<const std::int64_t> indices,
                              const std::function<Random(std::size_t)>& random_for) const {
  if (typeid(*this) != typeid(ImageDataset)) return Dataset::get_batch(indices, random_for);
  Batch batch{empty_images(std::ssize(indices), side_), labels_of(images_, indices)};
  for (std::size_t i = 0; i < indices.size(); ++i) {
    Random random = random_for(i);
    pipeline_->load(
        images_.path(indices[i]), indices[i], [&] { return random.uniform(); },
        batch.input.data_ptr<float>() + i * 3 * side_ * side_);
  }
  return batch;
}

Batch ImageDataset::get_packed_batch(std::span<const std::int64_t> indices,
                                     const std::function<Random(std::size_t)>& random_for) const {
  if (typeid(*this) != typeid(ImageDataset)) return get_batch(indices, random_for);
  const at::Tensor bytes =
      empty_images(std::ssize(indices), side_, at::TensorOptions(at::kByte).pinned_memory(true));
  for (std::size_t i = 0; i < indices.size(); ++i) {
    Random random = random_for(i);
    const bool fits = pipeline_->load_bytes(
        images_.path(indices[i]), indices[i], [&] { return random.uniform(); },
        bytes.data_ptr<std::uint8_t>() + i * 3 * side_ * side_);
    if (!fits) return get_batch(indices, random_for);
  }
  return {bytes, labels_of(images_, indices)};
}

void ImageDataset::unpack(Batch& batch) const {
  if (typeid(*this) != typeid(ImageDataset) || batch.input.scalar_type() != at::kByte) return;
  const auto& [gain, bias] = pipeline_->levels();
  const at::Tensor levels =
      at::stack({at::tensor(at::ArrayRef(gain)), at::tensor(at::ArrayRef(bias))})
          .view({2, 3, 1, 1})
          .to(batch.input.device(), /*non_blocking=*/true);
  at::Tensor values = empty_images(batch.input.size(0), side_, levels.options());
  batch.input = at::addcmul_out(values, levels[1], batch.input, levels[0]);
}

std::string ImageDataset::fingerprint() const { return images_.listing_->fingerprint(); }

std::string ImageDataset::contents_digest() const {
  return vision::contents_digest(*images_.listing_);
}

}  // namespace lockstep
