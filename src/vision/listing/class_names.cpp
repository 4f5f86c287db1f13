#include "vision/listing/class_names.h"

#include <fmt/format.h>

#include "vision/images/codecs/bytes.h"

namespace lockstep::vision {
namespace {

constexpr std::size_t kEscapeBytes = 4;

bool starts_with_escape(std::string_view text) {
  return text.size() >= kEscapeBytes && text.starts_with("\\x") &&
         text.substr(2, 2).find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace

std::string class_of_folder(std::string_view folder) {
  std::string name;
  while (!folder.empty()) {
    const std::size_t length = first_character_bytes(folder);
    const bool plain = length > 0 && !starts_with_escape(folder);
    name += plain ? std::string(folder.substr(0, length))
                  : fmt::format("\\x{:02x}", integer_at(folder, 0, 1));
    folder.remove_prefix(plain ? length : 1);
  }
  return name;
}

std::string folder_of_class(std::string_view name) {
  std::string folder;
  while (!name.empty()) {
    const bool escaped = starts_with_escape(name);
    folder += escaped ? static_cast<char>(std::stoi(std::string(name.substr(2, 2)), nullptr, 16))
                      : name.front();
    name.remove_prefix(escaped ? kEscapeBytes : 1);
  }
  return folder;
}

}  // namespace lockstep::vision
