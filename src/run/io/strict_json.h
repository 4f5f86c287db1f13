#pragma once
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string_view>

namespace lockstep {

/// Parses an object from a file that cannot be trusted. Throws Malformed, naming the text `what`,
/// for bad syntax, a repeated key, more than 100 levels or more than 4 million values.
[[nodiscard]] nlohmann::json parse_json_object(std::string_view text, std::string_view what);

/// A member of an object; null if there is none, or `object` is something else.
[[nodiscard]] const nlohmann::json& json_member(const nlohmann::json& object, const char* key);

/// The value, if it is a whole number in [0, 2^63).
[[nodiscard]] std::optional<std::int64_t> json_count(const nlohmann::json& value);

}  // namespace lockstep
