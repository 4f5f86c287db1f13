#include "vision/images/codecs/orientation.h"

#include <cstring>
#include <optional>

#include "vision/images/codecs/bytes.h"

namespace lockstep::vision {
namespace {

std::optional<unsigned> code_in_exif(std::string_view exif) {
  constexpr std::uint32_t kOrientationTag = 0x0112;
  constexpr std::uint32_t kLongType = 4;
  constexpr std::size_t kEntryBytes = 12;
  if (exif.starts_with("Exif") && exif.size() >= 6) exif.remove_prefix(6);
  if (!exif.starts_with("II") && !exif.starts_with("MM")) return std::nullopt;
  const ByteOrder order = exif.starts_with("II") ? ByteOrder::kLittle : ByteOrder::kBig;
  const std::size_t directory = integer_at(exif, 4, 4, order);
  const std::size_t entries = integer_at(exif, directory, 2, order);
  for (std::size_t i = 0; i < entries; ++i) {
    const std::size_t entry = directory + 2 + i * kEntryBytes;
    if (integer_at(exif, entry, 2, order) != kOrientationTag) continue;
    const int width = integer_at(exif, entry + 2, 2, order) == kLongType ? 4 : 2;
    return integer_at(exif, entry + 8, width, order);
  }
  return std::nullopt;
}

/// XMP gives it as an attribute or as an element.
unsigned code_in_xmp(std::string_view xmp) {
  for (const std::string_view mark :
       {"tiff:Orientation=\"", "tiff:Orientation='", "tiff:Orientation>"}) {
    const std::size_t place = xmp.find(mark);
    if (place != std::string_view::npos) return integer_at(xmp, place + mark.size(), 1) - '0';
  }
  return 0;
}

}  // namespace

Orientation Orientation::from_code(unsigned code) {
  return {.transpose = code >= 5 && code <= 8,
          .mirror_x = code == 2 || code == 3 || code == 6 || code == 7,
          .mirror_y = code == 3 || code == 4 || code == 7 || code == 8};
}

Orientation Orientation::from_metadata(std::string_view exif, std::string_view xmp) {
  const std::optional<unsigned> code = code_in_exif(exif);
  return from_code(code ? *code : code_in_xmp(xmp));
}

Size Orientation::upright(Size stored) const {
  return transpose ? Size{stored.height, stored.width} : stored;
}

Rect Orientation::stored_area(Rect area, Size stored) const {
  const Size whole = upright(stored);
  if (mirror_x) area.x = whole.width - area.x - area.width;
  if (mirror_y) area.y = whole.height - area.y - area.height;
  return transpose ? Rect{area.y, area.x, area.height, area.width} : area;
}

Pixels Orientation::turn(const Pixels& pixels, Rect area, Size stored) const {
  Pixels turned(area);
  const std::ptrdiff_t step = (transpose ? pixels.stride() : 3) * (mirror_x ? -1 : 1);
  for (int y = area.y; y < area.y + area.height; ++y) {
    const Rect first = stored_area({area.x, y, 1, 1}, stored);
    const std::uint8_t* from = pixels.at(first.x, first.y);
    std::uint8_t* to = turned.at(area.x, y);
    for (std::ptrdiff_t x = 0; x < area.width; ++x) std::memcpy(to + 3 * x, from + x * step, 3);
  }
  return turned;
}

}  // namespace lockstep::vision
