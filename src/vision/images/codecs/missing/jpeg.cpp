#include "vision/images/codecs/formats.h"

namespace lockstep::vision {

Decoder open_jpeg(std::string_view /*bytes*/) {
  throw_built_without("JPEG", "libjpeg-dev", "libjpeg-turbo");
}

}  // namespace lockstep::vision
