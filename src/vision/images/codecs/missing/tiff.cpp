#include "vision/images/codecs/formats.h"

namespace lockstep::vision {

Decoder open_tiff(std::string_view /*bytes*/) {
  throw_built_without("TIFF", "libtiff-dev", "libtiff");
}

}  // namespace lockstep::vision
