#include "vision/images/codecs/tiff_values.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "vision/images/codecs/formats.h"

namespace lockstep::vision {
namespace {

[[noreturn]] void refuse_tiff(std::string_view kind) {
  throw BadImage(fmt::format("a TIFF {} is not supported; convert it to RGB or grey", kind));
}

float from_half(std::uint64_t bits) {
  const int exponent = static_cast<int>(bits >> 10U & 31U);
  const auto fraction = static_cast<float>(bits & 1023U);
  if (exponent == 31) return std::numeric_limits<float>::quiet_NaN();
  const float magnitude =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  return bits >> 15U == 0 ? magnitude : -magnitude;
}

/// libtiff puts values of whole bytes in this machine's order, and leaves others packed, high bit
/// first. Eight bytes are read at the value's place.
float value_in_row(const std::uint8_t* row, std::size_t index, const TiffLayout& layout) {
  static_assert(std::endian::native == std::endian::little);
  const std::size_t first_bit = index * layout.bits;
  std::uint64_t word = 0;
  std::memcpy(&word, row + first_bit / 8, sizeof(word));
  const int spare = 64 - layout.bits;
  word = layout.bits % 8 == 0 ? word << spare : __builtin_bswap64(word) << first_bit % 8;
  if (layout.format == SAMPLEFORMAT_INT) {
    return static_cast<float>(static_cast<std::int64_t>(word) >> spare);
  }
  word >>= spare;
  if (layout.format != SAMPLEFORMAT_IEEEFP) return static_cast<float>(word);
  if (layout.bits == 16) return from_half(word);
  return layout.bits == 32 ? std::bit_cast<float>(static_cast<std::uint32_t>(word))
                           : static_cast<float>(std::bit_cast<double>(word));
}

/// Writes values `first` to `first + into.channels()` of each pixel.
bool read_channels(TIFF* tiff, const TiffLayout& layout, int first, DeepPixels& into) {
  const auto [width, height] = into.size();
  const bool tiled = TIFFIsTiled(tiff) != 0;
  const bool planar =
      tiff_field<std::uint16_t>(tiff, TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
  // A strip is a tile as wide as the image.
  const std::int64_t across = tiled ? tiff_field<std::uint32_t>(tiff, TIFFTAG_TILEWIDTH) : width;
  const std::int64_t down =
      tiff_field<std::uint32_t>(tiff, tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP);
  const tmsize_t tile_bytes = tiled ? TIFFTileSize(tiff) : TIFFStripSize(tiff);
  const tmsize_t row_bytes = tiled ? TIFFTileRowSize(tiff) : TIFFScanlineSize(tiff);
  if (across < 1 || down < 1 || row_bytes < 1 || tile_bytes < 1 || tile_bytes > 8 * kMaxPixels) {
    throw_undecodable("TIFF", "its strips or tiles are empty or too large");
  }
  const auto tile = std::make_unique_for_overwrite<std::uint8_t[]>(tile_bytes + 8);

  const auto read_tile = [&](int left, int top, int plane) {
    return tiled ? TIFFReadTile(tiff, tile.get(), left, top, 0, plane)
                 : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, top, plane), tile.get(), -1);
  };
  const std::size_t step = planar ? 1 : layout.samples;
  const auto copy_tile = [&](int left, int top) {
    const std::int64_t rows = std::min<std::int64_t>(down, height - top);
    const std::int64_t columns = std::min<std::int64_t>(across, width - left);
    for (int channel = 0; channel < into.channels(); ++channel) {
      const int sample = first + channel;
      if ((planar || channel == 0) &&
          read_tile(left, top, planar ? sample : 0) < rows * row_bytes) {
        return false;
      }
      for (int y = 0; y < rows; ++y) {
        float* to = into.at(left, top + y) + channel;
        for (std::int64_t x = 0; x < columns; ++x) {
          to[x * into.channels()] =
              value_in_row(&tile[y * row_bytes], x * step + (planar ? 0 : sample), layout);
        }
      }
    }
    return true;
  };
  for (std::int64_t top = 0; top < height; top += down) {
    for (std::int64_t left = 0; left < width; left += across) {
      if (!copy_tile(static_cast<int>(left), static_cast<int>(top))) return false;
    }
  }
  return true;
}

/// What the page's values mean. Where it does not say, libtiff goes by their number.
int photometric_of(TIFF* tiff, int samples) {
  std::uint16_t photometric = samples < 3 ? PHOTOMETRIC_MINISBLACK : PHOTOMETRIC_RGB;
  TIFFGetField(tiff, TIFFTAG_PHOTOMETRIC, &photometric);
  return photometric;
}

int colours_of(int photometric) {
  switch (photometric) {
    case PHOTOMETRIC_MINISWHITE:
    case PHOTOMETRIC_MINISBLACK:
    case PHOTOMETRIC_PALETTE:
      return 1;
    case PHOTOMETRIC_RGB:
    case PHOTOMETRIC_YCBCR:
      return 3;
    case PHOTOMETRIC_SEPARATED:
      return 4;
    case PHOTOMETRIC_CIELAB:
    case PHOTOMETRIC_ICCLAB:
    case PHOTOMETRIC_ITULAB:
      refuse_tiff("in CIELab colour");
    default:
      refuse_tiff(fmt::format("of photometric interpretation {}", photometric));
  }
}

}  // namespace

TiffLayout::TiffLayout(TIFF* tiff)
    : bits(tiff_field<std::uint16_t>(tiff, TIFFTAG_BITSPERSAMPLE)),
      format(tiff_field<std::uint16_t>(tiff, TIFFTAG_SAMPLEFORMAT)),
      samples(tiff_field<std::uint16_t>(tiff, TIFFTAG_SAMPLESPERPIXEL)),
      photometric(photometric_of(tiff, samples)),
      colours(colours_of(photometric)) {
  std::uint16_t extras = 0;
  const std::uint16_t* kinds = nullptr;
  TIFFGetFieldDefaulted(tiff, TIFFTAG_EXTRASAMPLES, &extras, &kinds);
  const int first_extra = extras > 0 && samples > colours ? kinds[0] : EXTRASAMPLE_UNSPECIFIED;
  premultiplied = first_extra == EXTRASAMPLE_ASSOCALPHA;

  const bool grey = photometric <= PHOTOMETRIC_MINISBLACK;
  const bool only_alpha = samples == 2 && first_extra != EXTRASAMPLE_UNSPECIFIED;
  if (grey && samples > 1 && !only_alpha) refuse_tiff(fmt::format("of {} bands", samples));
  if (photometric == PHOTOMETRIC_RGB && samples < 3) refuse_tiff("with too few colours");
  if (premultiplied && photometric != PHOTOMETRIC_RGB && photometric != PHOTOMETRIC_MINISBLACK) {
    refuse_tiff("with premultiplied alpha in this colour space");
  }
  const bool known = format == SAMPLEFORMAT_IEEEFP
                         ? bits == 16 || bits == 32 || bits == 64
                         : format <= SAMPLEFORMAT_VOID && (bits <= 32 || bits == 64);
  if (!known) refuse_tiff(fmt::format("of {}-bit values in sample format {}", bits, format));
}

bool TiffLayout::is_deep() const { return bits > 8 && photometric <= PHOTOMETRIC_RGB; }

float TiffLayout::full_scale() const {
  return format == SAMPLEFORMAT_IEEEFP ? 1 : full_scale_of(bits);
}

std::optional<DeepPixels> read_tiff_values(TIFF* tiff, const TiffLayout& layout, Size size) {
  DeepPixels pixels(size, layout.colours);
  if (!read_channels(tiff, layout, 0, pixels)) return std::nullopt;
  const float white = layout.full_scale();
  if (layout.photometric == PHOTOMETRIC_MINISWHITE) {
    for (float& value : pixels.values()) value = white - value;
  }
  if (!layout.premultiplied) return pixels;
  DeepPixels alpha(size, 1);
  if (!read_channels(tiff, layout, layout.colours, alpha)) return std::nullopt;
  for (std::size_t i = 0; i < pixels.values().size(); ++i) {
    float& value = pixels.values()[i];
    value = without_alpha(value, alpha.values()[i / layout.colours], white);
  }
  return pixels;
}

}  // namespace lockstep::vision
