#include "vision/images/codecs/png_metadata.h"

#include <zlib.h>

#include <charconv>
#include <memory>
#include <string>

#include "vision/images/codecs/bytes.h"
#include "vision/images/codecs/fields.h"

namespace lockstep::vision {
namespace {

/// The first megabyte, which is Pillow's limit too, of as much as is sound.
std::string inflated(std::string_view bytes) {
  uLongf size = 1 << 20;
  const auto text = std::make_unique_for_overwrite<char[]>(size);
  ::uncompress(reinterpret_cast<Bytef*>(text.get()), &size, unsigned_data(bytes), bytes.size());
  return {text.get(), size};
}

/// `data` is what follows the keyword of a tEXt, zTXt or iTXt chunk.
std::string text_of_chunk(std::string_view type, std::string_view data) {
  if (type == "tEXt" || data.size() < 2) return std::string(data);
  if (type == "zTXt") return inflated(data.substr(1));
  const bool compressed = data.front() != 0;
  data.remove_prefix(2);
  take_field(data);  // The language.
  take_field(data);  // The keyword in that language.
  return compressed ? inflated(data) : std::string(data);
}

/// ImageMagick's form of a block: three lines of heading, then lines of hexadecimal.
std::string from_raw_profile(std::string_view text) {
  for (int line = 0; line < 3; ++line) text.remove_prefix(text.find('\n') + 1);
  std::string block;
  for (std::size_t i = 0; i + 1 < text.size(); ++i) {
    std::uint8_t byte = 0;
    if (std::from_chars(&text[i], &text[i] + 2, byte, 16).ec != std::errc()) continue;
    block += static_cast<char>(byte);
    ++i;
  }
  return block;
}

}  // namespace

Orientation png_orientation(std::string_view bytes) {
  std::string exif;
  std::string xmp;
  for (std::size_t chunk = 8; chunk + 8 <= bytes.size();) {
    const std::size_t length = integer_at(bytes, chunk, 4, ByteOrder::kBig);
    const std::string_view type = bytes.substr(chunk + 4, 4);
    std::string_view data = bytes.substr(chunk + 8, length);
    chunk += length + 12;
    if (type == "eXIf") exif = data;
    if (type != "tEXt" && type != "zTXt" && type != "iTXt") continue;
    const std::string_view keyword = take_field(data);
    if (keyword == "XML:com.adobe.xmp" && xmp.empty()) xmp = text_of_chunk(type, data);
    if (!exif.empty()) continue;
    if (keyword == "exif") exif = text_of_chunk(type, data);
    if (keyword == "Raw profile type exif") exif = from_raw_profile(text_of_chunk(type, data));
  }
  return Orientation::from_metadata(exif, xmp);
}

}  // namespace lockstep::vision
