#include <algorithm>
#include <charconv>

#include "vision/images/codecs/bytes.h"
#include "vision/images/codecs/formats.h"

namespace lockstep::vision {
namespace {

/// Takes the header's next number from `text`, with the comments before it and one blank after.
int take_header_number(std::string_view& text) {
  std::size_t start = text.find_first_not_of(" \t\r\n");
  while (start < text.size() && text[start] == '#') {
    start = text.find_first_not_of(" \t\r\n", text.find_first_of("\r\n", start));
  }
  if (start >= text.size()) throw_truncated("PPM or PGM");
  int number = 0;
  const auto [end, error] = std::from_chars(&text[start], text.data() + text.size(), number);
  if (error != std::errc()) throw_undecodable("PPM or PGM", "its header lacks a number");
  text.remove_prefix(std::min<std::size_t>(end - text.data() + 1, text.size()));
  return number;
}

}  // namespace

Decoder open_pnm(std::string_view bytes) {
  const std::size_t channels = bytes.starts_with("P6") ? 3 : 1;
  bytes.remove_prefix(2);
  const int width = take_header_number(bytes);
  const Size size = checked_size(width, take_header_number(bytes));
  const std::uint32_t white = take_header_number(bytes);
  if (white < 1 || white > 0xffff) throw_undecodable("PPM or PGM", "its maximum is out of range");
  const int depth = white > 0xff ? 2 : 1;
  if (bytes.size() < channels * depth * size.width * size.height) throw_truncated("PPM or PGM");

  const auto decode = [=](Rect, int) {
    Pixels pixels(size);
    std::uint8_t* rgb = pixels.at(0, 0);
    for (std::ptrdiff_t i = 0; i < pixels.byte_count(); ++i) {
      const std::size_t sample = channels == 3 ? i : i / 3;
      const std::uint32_t value = integer_at(bytes, sample * depth, depth, ByteOrder::kBig);
      rgb[i] = (std::min(value, white) * 255 + white / 2) / white;
    }
    return pixels;
  };
  if (depth == 1) return {{size}, decode};

  const Depth deep{static_cast<int>(channels), static_cast<float>(white), /*has_8_bit_form=*/true};
  const auto decode_deep = [=] {
    DeepPixels pixels(size, deep.channels);
    for (std::size_t i = 0; i < pixels.values().size(); ++i) {
      pixels.values()[i] = static_cast<float>(integer_at(bytes, 2 * i, 2, ByteOrder::kBig));
    }
    return pixels;
  };
  return {{.size = size, .depth = deep}, decode, decode_deep};
}

}  // namespace lockstep::vision
