#pragma once
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/os/files.h"
#include "vision/images/codecs/orientation.h"
#include "vision/images/pixels.h"

namespace lockstep::image {

/// Above the 200 megapixels of the largest phone cameras.
inline constexpr std::int64_t kMaxPixels = 250'000'000;
inline constexpr std::int64_t kMaxSide = 1'000'000;
inline constexpr std::int64_t kMaxFileBytes = std::int64_t{1} << 30;

/// A file that is not an image that can be decoded. `what()` is the reason, without the path.
struct BadImage : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Header {
  Size size;  ///< As stored.
  Orientation orientation{};
  int max_reduction = 1;  ///< The image can be decoded at 1, 1/2, ... down to 1 / this.
};

/// An image whose header has been read and is within the limits.
struct Decoder {
  Header header;
  /// Decodes at least `area` of the stored image at 1 / `reduction` of its scale. A pixel's value
  /// does not depend on `area`. Alpha is dropped. May be called once. Throws BadImage.
  std::function<Pixels(Rect area, int reduction)> decode;
};

/// Tells the format by content. `bytes` must outlive the result. Throws BadImage.
[[nodiscard]] Decoder open_image(std::string_view bytes);

/// Throws BadImage if the fault is the file's, and Error if it is the file system's.
[[nodiscard]] std::string read_image_file(const Path& file);

/// Throws BadImage unless every part of the image can be decoded.
void check_image(std::string_view bytes);

}  // namespace lockstep::image
