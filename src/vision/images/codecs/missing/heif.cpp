#include "vision/images/codecs/formats.h"

namespace lockstep::vision {

Decoder open_heif(std::string_view /*bytes*/) {
  throw_built_without("HEIC or AVIF", "libheif-dev", "libheif");
}

}  // namespace lockstep::vision
