#pragma once
#include <tiffio.h>

#include <cstdint>
#include <optional>

#include "vision/images/deep_pixels.h"

namespace lockstep::vision {

template <typename Value>
[[nodiscard]] Value tiff_field(TIFF* tiff, std::uint32_t tag) {
  Value value = 0;
  TIFFGetFieldDefaulted(tiff, tag, &value);
  return value;
}

/// How a TIFF page stores its values.
struct TiffLayout {
  /// Throws BadImage for a kind that would be misread.
  explicit TiffLayout(TIFF* tiff);

  /// Whether it is grey or RGB of more than 8 bits.
  [[nodiscard]] bool is_deep() const;
  [[nodiscard]] float full_scale() const;

  int bits;     ///< Of a value.
  int format;   ///< SAMPLEFORMAT_UINT or the like.
  int samples;  ///< Values in a pixel, alpha included.
  int photometric;
  int colours;  ///< The first values of a pixel, which are not alpha or the like.
  bool premultiplied = false;
};

/// The values of a deep page as they are stored, which libtiff's RGBA interface cuts to 8 bits.
/// Nothing if libtiff fails.
[[nodiscard]] std::optional<DeepPixels> read_tiff_values(TIFF* tiff, const TiffLayout& layout,
                                                         Size size);

}  // namespace lockstep::vision
