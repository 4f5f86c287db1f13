#include "vision/images/codecs/formats.h"

namespace lockstep::vision {

Decoder open_webp(std::string_view /*bytes*/) {
  throw_built_without("WebP", "libwebp-dev", "libwebp-base");
}

}  // namespace lockstep::vision
