// In place of ../unicode.cpp, for a build without utf8proc.
#include "vision/listing/unicode.h"

#include <lockstep/error.h>

#include <algorithm>

namespace lockstep::vision {
namespace {

void require_ascii(std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) return;
  throw UsageError("this lockstep was built without utf8proc, so class names must be ASCII",
                   "install libutf8proc-dev (apt) or libutf8proc (conda), and build it again");
}

}  // namespace

std::string composed(const std::string& name) {
  require_ascii(name);
  return name;
}

std::size_t first_character_bytes(std::string_view text) {
  require_ascii(text);
  return text.empty() ? 0 : 1;
}

}  // namespace lockstep::vision
