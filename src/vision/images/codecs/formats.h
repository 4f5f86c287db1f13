#pragma once
#include "vision/images/codecs/decoder.h"

/// What open_image chooses among, and what these share.
namespace lockstep::image {

[[nodiscard]] Decoder open_bmp(std::string_view bytes);
[[nodiscard]] Decoder open_jpeg(std::string_view bytes);
[[nodiscard]] Decoder open_png(std::string_view bytes);
[[nodiscard]] Decoder open_pnm(std::string_view bytes);
[[nodiscard]] Decoder open_tiff(std::string_view bytes);
[[nodiscard]] Decoder open_webp(std::string_view bytes);

/// Throws BadImage for a size that is empty or past the limits.
[[nodiscard]] Size checked_size(std::int64_t width, std::int64_t height);

[[noreturn]] void throw_truncated(std::string_view format);
[[noreturn]] void throw_undecodable(std::string_view format, std::string_view detail);

}  // namespace lockstep::image
