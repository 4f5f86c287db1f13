#pragma once
#include <cstddef>
#include <string>
#include <string_view>

/// In a build without utf8proc, both throw UsageError for what is not ASCII.
namespace lockstep::vision {

/// Unicode's NFC, in which "é" is the same whether it was written as one character or, as macOS
/// does, as two. A name that is not UTF-8 is returned as it is.
[[nodiscard]] std::string composed(const std::string& name);

/// The bytes of the UTF-8 character that `text` starts with; 0 if it starts with none.
[[nodiscard]] std::size_t first_character_bytes(std::string_view text);

}  // namespace lockstep::vision
