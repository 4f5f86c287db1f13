#pragma once
#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "base/malformed.h"

namespace lockstep {

/// Parses an object from text that cannot be trusted. Throws Malformed, naming the text `what`,
/// for bad syntax, a repeated key, more than 100 levels or more than 4 million values.
[[nodiscard]] nlohmann::json parse_json_object(std::string_view text, std::string_view what);

/// Parses any value within the same limits. Gives a discarded value instead of throwing.
[[nodiscard]] nlohmann::json parse_shallow_json(std::string_view text);

/// A member of an object; null if there is none, or `object` is something else.
[[nodiscard]] const nlohmann::json& json_member(const nlohmann::json& object, const char* key);

/// The value, if it is a whole number in [0, 2^63).
[[nodiscard]] std::optional<std::int64_t> json_count(const nlohmann::json& value);

/// On one line, with U+FFFD for bytes that are not UTF-8.
[[nodiscard]] std::string json_line(const nlohmann::json& value);

/// The value as JSON, or null if there is none.
template <typename T>
[[nodiscard]] nlohmann::json or_null(const std::optional<T>& value) {
  return value ? nlohmann::json(*value) : nlohmann::json();
}

}  // namespace lockstep
