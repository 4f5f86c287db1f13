#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <utility>
#include <vector>

#include "vision/images/codecs/bytes.h"
#include "vision/images/codecs/formats.h"

namespace lockstep::vision {
namespace {

constexpr std::size_t kFileHeaderBytes = 14;
constexpr std::size_t kOs2HeaderBytes = 12;
constexpr std::size_t kMasksOffset = 54;

enum Compression : std::uint8_t { kNone = 0, kRuns8 = 1, kRuns4 = 2, kMasks = 3, kAlphaMasks = 6 };

struct Bmp {
  Size size;
  bool top_down = false;
  std::size_t bits = 0;  ///< A pixel.
  bool has_runs = false;
  std::array<std::uint32_t, 3> masks{0xff0000, 0xff00, 0xff};
  std::vector<std::uint32_t> palette;
  std::string_view data;

  [[nodiscard]] std::size_t stride() const { return (size.width * bits + 31) / 32 * 4; }
};

Bmp parse_bmp(std::string_view bytes) {
  const std::size_t header = integer_at(bytes, kFileHeaderBytes, 4);
  const std::size_t data_offset = integer_at(bytes, 10, 4);
  const bool os2 = header == kOs2HeaderBytes;
  if (bytes.size() < kFileHeaderBytes + kOs2HeaderBytes) throw_truncated("BMP");
  if (!os2 && (header < 40 || header > 124)) throw_undecodable("BMP", "unknown header");
  if (bytes.size() < std::max(kFileHeaderBytes + header, data_offset)) throw_truncated("BMP");

  Bmp bmp;
  const int side_bytes = os2 ? 2 : 4;
  const auto width = static_cast<std::int32_t>(integer_at(bytes, 18, side_bytes));
  const auto height = static_cast<std::int32_t>(integer_at(bytes, 18 + side_bytes, side_bytes));
  bmp.size = checked_size(width, std::abs(std::int64_t{height}));
  bmp.top_down = height < 0;
  bmp.bits = integer_at(bytes, os2 ? 24 : 28, 2);
  bmp.data = bytes.substr(data_offset);

  const std::uint32_t compression = os2 ? 0 : integer_at(bytes, 30, 4);
  const bool has_masks = bmp.bits >= 16 && (compression == kMasks || compression == kAlphaMasks);
  bmp.has_runs =
      (compression == kRuns8 && bmp.bits == 8) || (compression == kRuns4 && bmp.bits == 4);
  const bool known_depth = bmp.bits == 24 || (std::has_single_bit(bmp.bits) && bmp.bits <= 32);
  if (!known_depth || (compression != kNone && !has_masks && !bmp.has_runs)) {
    throw_undecodable("BMP", "unknown depth or compression");
  }
  if (bmp.bits == 16) bmp.masks = {0x7c00, 0x3e0, 0x1f};
  for (std::size_t i = 0; has_masks && i < 3; ++i) {
    bmp.masks[i] = integer_at(bytes, kMasksOffset + 4 * i, 4);
    if (bmp.masks[i] == 0) throw_undecodable("BMP", "a colour has no bits");
  }
  for (std::size_t i = 0; bmp.bits <= 8 && i < 1U << bmp.bits; ++i) {
    bmp.palette.push_back(integer_at(bytes, kFileHeaderBytes + header + i * (os2 ? 3 : 4), 3));
  }
  if (!bmp.has_runs && bmp.data.size() < bmp.stride() * bmp.size.height) throw_truncated("BMP");
  return bmp;
}

/// Value number `index` of a row of `bits`-wide values.
std::uint32_t value_at(std::string_view row, std::size_t index, std::size_t bits) {
  if (bits >= 8) return integer_at(row, index * (bits / 8), static_cast<int>(bits / 8));
  return integer_at(row, index * bits / 8, 1) >> (8 - bits - index * bits % 8) & ((1U << bits) - 1);
}

/// Run-length coded rows as one palette index a byte.
std::string expand_runs(const Bmp& bmp) {
  const std::size_t width = bmp.size.width;
  const std::size_t height = bmp.size.height;
  std::string indices(width * height, '\0');
  std::string_view rest = bmp.data;
  const auto take = [&](std::size_t count) {
    if (rest.size() < count) throw_truncated("BMP");
    return std::exchange(rest, rest.substr(count)).substr(0, count);
  };
  std::size_t x = 0;
  std::size_t y = 0;
  const auto put = [&](std::uint32_t index) {
    if (x < width) indices[y * width + x++] = static_cast<char>(index);
  };
  while (y < height) {
    const std::size_t repeats = integer_at(take(1), 0, 1);
    const std::string_view operand = take(1);
    const std::size_t escape = integer_at(operand, 0, 1);
    if (repeats > 0) {
      for (std::size_t i = 0; i < repeats; ++i)
        put(value_at(operand, i % (8 / bmp.bits), bmp.bits));
    } else if (escape == 0) {  // The row ends.
      x = 0;
      ++y;
    } else if (escape == 1) {  // The image ends.
      break;
    } else if (escape == 2) {  // A jump.
      x += integer_at(take(1), 0, 1);
      y += integer_at(take(1), 0, 1);
    } else {  // That many plain values.
      const std::string_view values = take((escape * bmp.bits + 15) / 16 * 2);
      for (std::size_t i = 0; i < escape; ++i) put(value_at(values, i, bmp.bits));
    }
  }
  return indices;
}

Pixels decode_bmp(const Bmp& bmp) {
  const std::string expanded = bmp.has_runs ? expand_runs(bmp) : std::string();
  const std::string_view rows = bmp.has_runs ? expanded : bmp.data;
  const std::size_t stride = bmp.has_runs ? bmp.size.width : bmp.stride();
  const std::size_t bits = bmp.has_runs ? 8 : bmp.bits;
  Pixels pixels(bmp.size);
  for (int y = 0; y < bmp.size.height; ++y) {
    const std::string_view row = rows.substr(y * stride);
    std::uint8_t* rgb = pixels.at(0, bmp.top_down ? y : bmp.size.height - 1 - y);
    for (int x = 0; x < bmp.size.width; ++x) {
      const std::uint32_t value = value_at(row, x, bits);
      const std::uint64_t colour = bmp.palette.empty() ? value : bmp.palette[value];
      for (const std::uint32_t mask : bmp.masks) *rgb++ = (colour & mask) * 255 / mask;
    }
  }
  return pixels;
}

}  // namespace

Decoder open_bmp(std::string_view bytes) {
  const Bmp bmp = parse_bmp(bytes);
  return {{bmp.size}, [bmp](Rect, int) { return decode_bmp(bmp); }};
}

}  // namespace lockstep::vision
