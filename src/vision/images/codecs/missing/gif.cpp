#include "vision/images/codecs/formats.h"

namespace lockstep::vision {

Decoder open_gif(std::string_view /*bytes*/) { throw_built_without("GIF", "libgif-dev", "giflib"); }

}  // namespace lockstep::vision
