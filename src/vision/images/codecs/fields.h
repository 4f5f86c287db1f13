#pragma once
#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/text.h"

/// Messages between ranks, as fields that end in a zero byte, which no file name holds.
namespace lockstep::vision {

inline void put_field(std::string& message, std::string_view field) {
  message.append(field).push_back('\0');
}

inline void put_number(std::string& message, std::int64_t number) {
  put_field(message, std::to_string(number));
}

inline std::string_view take_field(std::string_view& message) {
  const std::string_view field = message.substr(0, message.find('\0'));
  message.remove_prefix(std::min(field.size() + 1, message.size()));
  return field;
}

inline std::int64_t take_number(std::string_view& message) {
  return parse_int(take_field(message)).value();
}

}  // namespace lockstep::vision
