#pragma once
#include <cstdint>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string_view>

#include "vision/images/codecs/orientation.h"
#include "vision/images/deep_pixels.h"
#include "vision/images/pixels.h"

namespace lockstep::vision {

/// Above the 200 megapixels of the largest phone cameras.
inline constexpr std::int64_t kMaxPixels = 250'000'000;
inline constexpr std::int64_t kMaxSide = 1'000'000;

/// A file that is not an image that can be decoded. `what()` is the reason, without the path.
struct BadImage : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Of a deep image: one with more than 8 bits a value.
struct Depth {
  int channels = 1;
  float full_scale = 1;         ///< The value that its format means by white.
  bool has_8_bit_form = false;  ///< Whether Decoder::decode works too.
  bool operator==(const Depth&) const = default;
};

struct Header {
  Size size;  ///< As stored.
  Orientation orientation{};
  int max_reduction = 1;  ///< The image can be decoded at 1, 1/2, ... down to 1 / this.
  std::optional<Depth> depth{};
  bool operator==(const Header&) const = default;
};

/// An image whose header has been read and is within the limits. It may be decoded once, which
/// drops alpha and throws BadImage.
struct Decoder {
  Header header;
  /// Decodes at least `area` of the stored image at 1 / `reduction` of its scale. A pixel's value
  /// does not depend on `area`.
  std::function<Pixels(Rect area, int reduction)> decode;
  /// All of a deep image, in the units that it is stored in.
  std::function<DeepPixels()> decode_deep{};
};

/// Tells the format by content. `bytes` must outlive the result. Throws BadImage.
[[nodiscard]] Decoder open_image(std::string_view bytes);

inline constexpr std::int64_t kSignatureBytes = 32;
/// False if a file that starts with these kSignatureBytes cannot be a deep image.
[[nodiscard]] bool may_be_deep(std::string_view start);

/// Throws BadImage unless every part of the image can be decoded.
void check_image(std::string_view bytes);

}  // namespace lockstep::vision
