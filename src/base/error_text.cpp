#include "base/error_text.h"

namespace lockstep {

ErrorText split_error(std::string_view message) {
  constexpr std::string_view kSeparator = "\n  fix: ";
  const std::size_t at = message.find(kSeparator);
  if (at == std::string_view::npos) return {.cause = std::string(message)};
  return {std::string(message.substr(0, at)), std::string(message.substr(at + kSeparator.size()))};
}

}  // namespace lockstep
