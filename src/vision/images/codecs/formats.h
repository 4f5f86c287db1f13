#pragma once
#include <algorithm>
#include <cmath>

#include "vision/images/codecs/decoder.h"

/// What open_image chooses among, and what these share. Where a format's library is not installed,
/// CMake builds its twin in missing/ instead.
namespace lockstep::vision {

[[nodiscard]] Decoder open_bmp(std::string_view bytes);
[[nodiscard]] Decoder open_gif(std::string_view bytes);
[[nodiscard]] Decoder open_heif(std::string_view bytes);
[[nodiscard]] Decoder open_jpeg(std::string_view bytes);
[[nodiscard]] Decoder open_png(std::string_view bytes);
[[nodiscard]] Decoder open_pnm(std::string_view bytes);
[[nodiscard]] Decoder open_tiff(std::string_view bytes);
[[nodiscard]] Decoder open_webp(std::string_view bytes);

/// Throws BadImage for a size that is empty or past the limits.
[[nodiscard]] Size checked_size(std::int64_t width, std::int64_t height);

/// The largest unsigned integer of `bits` bits.
[[nodiscard]] inline float full_scale_of(int bits) { return std::ldexp(1.0F, bits) - 1; }

/// A colour that was stored multiplied by its alpha, rounded as Pillow does.
[[nodiscard]] inline std::uint8_t without_alpha(unsigned value, unsigned alpha) {
  return alpha == 0 ? 0 : std::min(value * 255 / alpha, 255U);
}
[[nodiscard]] inline float without_alpha(float value, float alpha, float opaque) {
  return alpha > 0 ? value * (opaque / alpha) : 0;
}

/// `apt` and `conda` are the packages to install.
[[noreturn]] void throw_built_without(std::string_view format, std::string_view apt,
                                      std::string_view conda);
[[noreturn]] void throw_truncated(std::string_view format);
[[noreturn]] void throw_undecodable(std::string_view format, std::string_view detail);

}  // namespace lockstep::vision
