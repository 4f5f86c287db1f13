#pragma once
#include <string_view>

#include "vision/images/codecs/orientation.h"

namespace lockstep::vision {

/// From any of the chunks that a PNG file may keep it in. libpng would find those that follow the
/// pixels only after decoding them.
[[nodiscard]] Orientation png_orientation(std::string_view bytes);

}  // namespace lockstep::vision
