#include "vision/images/codecs/decoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string>

#include "base/text.h"
#include "vision/images/codecs/formats.h"

namespace lockstep::vision {
namespace {

using namespace std::string_view_literals;

bool has_at(std::string_view bytes, std::size_t offset, std::string_view mark) {
  return bytes.size() >= offset && bytes.substr(offset).starts_with(mark);
}

bool is_png(std::string_view bytes) { return bytes.starts_with("\x89PNG"); }

bool is_pnm(std::string_view bytes) { return bytes.starts_with("P5") || bytes.starts_with("P6"); }

bool is_tiff(std::string_view bytes) {
  return std::ranges::count(std::array{"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv},
                            bytes.substr(0, 4)) > 0;
}

bool is_heif(std::string_view bytes) {
  return std::ranges::any_of(std::array{"ftyphei", "ftyphev", "ftypmif", "ftypmsf", "ftypavi"},
                             [&](const char* brand) { return has_at(bytes, 4, brand); });
}

/// Why none of the decoders takes these bytes.
std::string refusal_of(std::string_view bytes) {
  const auto unsupported = [](std::string_view format) {
    return fmt::format("its format, {}, is not supported; convert it to JPEG or PNG", format);
  };
  if (bytes.empty()) return "the file is empty";
  if (bytes.starts_with("\xff\x0a") || has_at(bytes, 4, "JXL ")) return unsupported("JPEG XL");
  if (has_at(bytes, 4, "jP  ")) return unsupported("JPEG 2000");
  if (bytes.starts_with("version https://git-lfs")) {
    return "it is a Git LFS pointer, not an image; run git lfs pull";
  }
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  if (trim(bytes.substr(0, 256)).starts_with('<')) return "it holds HTML or XML, not an image";
  return "it is not a JPEG, PNG, WebP, HEIC, AVIF, GIF, BMP, TIFF or binary PPM or PGM image";
}

}  // namespace

Size checked_size(std::int64_t width, std::int64_t height) {
  if (width < 1 || height < 1) throw BadImage(fmt::format("its size is {} x {}", width, height));
  if (std::max(width, height) > kMaxSide || width * height > kMaxPixels) {
    throw BadImage(fmt::format("its {} x {} pixels are past the limit of {} in all and {} a side",
                               width, height, kMaxPixels, kMaxSide));
  }
  return {static_cast<int>(width), static_cast<int>(height)};
}

void throw_truncated(std::string_view format) {
  throw BadImage(fmt::format("the {} file is truncated", format));
}

void throw_undecodable(std::string_view format, std::string_view detail) {
  throw BadImage(fmt::format("the {} data cannot be decoded ({})", format, detail));
}

void throw_built_without(std::string_view format, std::string_view apt, std::string_view conda) {
  throw BadImage(fmt::format(
      "this lockstep was built without the library for {}; install {} (apt) or {} (conda), and "
      "build it again",
      format, apt, conda));
}

Decoder open_image(std::string_view bytes) {
  if (bytes.starts_with("\xff\xd8\xff")) return open_jpeg(bytes);
  if (is_png(bytes)) return open_png(bytes);
  if (bytes.starts_with("RIFF") && has_at(bytes, 8, "WEBP")) return open_webp(bytes);
  if (bytes.starts_with("BM")) return open_bmp(bytes);
  if (bytes.starts_with("GIF8")) return open_gif(bytes);
  if (is_pnm(bytes)) return open_pnm(bytes);
  if (is_tiff(bytes)) return open_tiff(bytes);
  if (is_heif(bytes)) return open_heif(bytes);
  throw BadImage(refusal_of(bytes));
}

bool may_be_deep(std::string_view start) {
  constexpr std::size_t kPngDepthOffset = 24;
  if (is_png(start)) return has_at(start, kPngDepthOffset, "\x10");
  return is_pnm(start) || is_tiff(start) || is_heif(start);
}

void check_image(std::string_view bytes) {
  const Decoder decoder = open_image(bytes);
  if (decoder.header.depth) {
    decoder.decode_deep();
    return;
  }
  const int reduction = decoder.header.max_reduction;
  const Size size = reduced(decoder.header.size, reduction);
  decoder.decode({0, 0, size.width, size.height}, reduction);
}

}  // namespace lockstep::vision
