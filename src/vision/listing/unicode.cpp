#include "vision/listing/unicode.h"

#include <utf8proc.h>

#include <cstdlib>
#include <memory>

#include "vision/images/codecs/bytes.h"

namespace lockstep::vision {

std::string composed(const std::string& name) {
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> result(utf8proc_NFC(unsigned_data(name)),
                                                                  std::free);
  return result ? reinterpret_cast<const char*>(result.get()) : name;
}

std::size_t first_character_bytes(std::string_view text) {
  utf8proc_int32_t code_point = 0;
  const auto length = utf8proc_iterate(unsigned_data(text), std::ssize(text), &code_point);
  return length > 0 ? length : 0;
}

}  // namespace lockstep::vision
