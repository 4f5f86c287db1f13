#pragma once
#include <nlohmann/json.hpp>
#include <optional>

namespace lockstep {

/// The value as JSON, or null if there is none.
template <typename T>
[[nodiscard]] nlohmann::json or_null(const std::optional<T>& value) {
  return value ? nlohmann::json(*value) : nlohmann::json();
}

}  // namespace lockstep
