#include "vision/images/codecs/formats.h"

namespace lockstep::image {

Decoder open_gif(std::string_view /*bytes*/) { throw_built_without("GIF", "libgif-dev", "giflib"); }

}  // namespace lockstep::image
