#include "vision/images/pipeline.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "vision/images/image_file.h"
#include "vision/images/value_range.h"

namespace lockstep::vision {
namespace {

/// An image that is read only if it is needed.
class LazyImage {
 public:
  explicit LazyImage(const Path& file) : file_(file) {}

  const Header& header() { return decoder().header; }

  Pixels decode(const Header& expected, Rect area, int reduction) {
    return take_decoder(expected).decode(area, reduction);
  }

  /// With `range` mapped to 0 to 255.
  DeepPixels decode_deep(const Header& expected, ValueRange range) {
    DeepPixels pixels = take_decoder(expected).decode_deep();
    apply_range(pixels, range.black, range.white);
    return pixels;
  }

 private:
  Decoder take_decoder(const Header& expected) {
    if (header() != expected) throw BadImage("it has changed since it was first read");
    return *std::exchange(decoder_, std::nullopt);
  }

  const Decoder& decoder() {
    if (!decoder_) {
      bytes_ = read_image_file(file_);
      decoder_ = open_image(bytes_);
    }
    return *decoder_;
  }

  const Path& file_;
  std::string bytes_;
  std::optional<Decoder> decoder_;
};

/// `span`, of an axis of `length` pixels, in the reduced image. Its last stored pixel may stand for
/// fewer than the others, and mirroring puts that one first.
Span reduce_span(Span span, int length, int reduction, bool mirrored) {
  const int missing = mirrored ? (reduction - length % reduction) % reduction : 0;
  span.begin = (span.begin + missing) / reduction;
  span.length /= reduction;
  return span;
}

}  // namespace

void Pipeline::load(const Path& file, std::int64_t index, const Uniform& uniform,
                    float* out) const {
  render(file, index, uniform, options_.levels, out);
}

bool Pipeline::load_bytes(const Path& file, std::int64_t index, const Uniform& uniform,
                          std::uint8_t* out) const {
  thread_local std::vector<float> values;
  values.resize(std::size_t{3} * options_.side * options_.side);
  if (!render(file, index, uniform, {}, values.data())) return false;
  std::ranges::transform(values, out, [](float value) { return static_cast<std::uint8_t>(value); });
  return true;
}

bool Pipeline::render(const Path& file, std::int64_t index, const Uniform& uniform,
                      const Levels& levels, float* out) const try {
  LazyImage image(file);
  const std::optional<Header> known = cache_.header(index);
  const Header header = known ? *known : image.header();
  const Orientation& orientation = header.orientation;
  const Size upright = orientation.upright(header.size);
  const Crop crop = options_.augment
                        ? random_crop(upright, options_.side, options_.min_crop_area, uniform)
                        : centre_crop(upright, options_.side, options_.crop_fraction);

  const int reduction = reduction_for(crop, header.max_reduction);
  const Taps across = make_taps(reduce_span(crop.x, upright.width, reduction, orientation.mirror_x),
                                options_.side, options_.filter, crop.flip);
  const Taps down = make_taps(reduce_span(crop.y, upright.height, reduction, orientation.mirror_y),
                              options_.side, options_.filter);

  // On the full scale, 8 bits are as good for a deep image as for any other, and quicker.
  if (ValueRange range = options_.value_range;
      header.depth && !(range.is_full_scale() && header.depth->has_8_bit_form)) {
    if (range.is_full_scale()) range.white = header.depth->full_scale;
    const auto decode = [&] { return image.decode_deep(header, range); };
    const std::int64_t pixel_bytes = std::int64_t{sizeof(float)} * header.depth->channels;
    const auto* kept =
        std::get_if<DeepPixels>(cache_.pixels(index, header, reduction, pixel_bytes, decode));
    std::optional<DeepPixels> own;
    resample(kept != nullptr ? *kept : own.emplace(decode()), orientation, across, down, levels,
             out);
    return false;
  }

  const Rect area{across.begin, down.begin, across.end - across.begin, down.end - down.begin};
  const Size stored = reduced(header.size, reduction);
  const auto* pixels = std::get_if<Pixels>(cache_.pixels(index, header, reduction, 3, [&] {
    return image.decode(header, {0, 0, stored.width, stored.height}, reduction);
  }));
  std::optional<Pixels> own;
  if (pixels == nullptr) {
    pixels = &own.emplace(image.decode(header, orientation.stored_area(area, stored), reduction));
  }
  if (orientation != Orientation{}) pixels = &own.emplace(orientation.turn(*pixels, area, stored));
  resample(*pixels, across, down, levels, out);
  return true;
} catch (const BadImage& bad) {
  throw UsageError(fmt::format("cannot use the image {}: {}", file.string(), bad.what()),
                   "replace or remove it, or leave such files out with --skip-bad-images");
}

}  // namespace lockstep::vision
