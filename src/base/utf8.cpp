#include "base/utf8.h"

#include <fmt/format.h>
#include <utf8.h>

namespace lockstep {

bool is_utf8(std::string_view text) { return utf8::is_valid(text.begin(), text.end()); }

std::size_t first_character_size(std::string_view text) {
  constexpr std::size_t longest = 4;
  const std::string_view start = text.substr(0, longest);
  if (utf8::find_invalid(start.begin(), start.end()) == start.begin()) return 0;
  const char* end = start.data();
  utf8::unchecked::next(end);
  return static_cast<std::size_t>(end - start.data());
}

std::string_view without_byte_order_mark(std::string_view text) {
  return utf8::starts_with_bom(text.begin(), text.end()) ? text.substr(3) : text;
}

std::string printable(std::string_view text) {
  constexpr std::size_t max_length = 200;
  std::string shown;
  while (!text.empty() && shown.size() < max_length) {
    const std::size_t length = first_character_size(text);
    const auto lead = static_cast<unsigned char>(text.front());
    const bool control =
        lead < 0x20 || lead == 0x7f ||
        (length == 2 && lead == 0xc2 && static_cast<unsigned char>(text[1]) < 0xa0);
    if (length == 0 || control) {
      shown += fmt::format("\\x{:02x}", lead);
      text.remove_prefix(1);
    } else {
      shown += text.substr(0, length);
      text.remove_prefix(length);
    }
  }
  return text.empty() ? shown : shown + "...";
}

}  // namespace lockstep
