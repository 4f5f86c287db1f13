#pragma once
#include <cstddef>
#include <string>
#include <string_view>

namespace lockstep {

[[nodiscard]] bool is_utf8(std::string_view text);

/// The bytes in the UTF-8 character that starts `text`; 0 if none does.
[[nodiscard]] std::size_t first_character_size(std::string_view text);

/// `text` without the UTF-8 byte-order mark that Windows programs put first.
[[nodiscard]] std::string_view without_byte_order_mark(std::string_view text);

/// Text from a file, made fit for a message: short, valid UTF-8, and free of control characters.
[[nodiscard]] std::string printable(std::string_view text);

}  // namespace lockstep
