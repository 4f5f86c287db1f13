#include "vision/images/codecs/formats.h"

namespace lockstep::vision {

Decoder open_png(std::string_view /*bytes*/) { throw_built_without("PNG", "libpng-dev", "libpng"); }

}  // namespace lockstep::vision
