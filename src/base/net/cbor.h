#pragma once
#include <nlohmann/json.hpp>
#include <string>

#include "base/net/message.h"

/// How values travel between processes. Any type that converts to JSON will do.
namespace lockstep {

template <typename Value>
[[nodiscard]] std::string to_cbor(const Value& value) {
  std::string bytes;
  nlohmann::json::to_cbor(nlohmann::json(value), bytes);
  return bytes;
}

/// Throws ProtocolError. It sets no limits, so the sender must have passed the handshake.
template <typename Value>
[[nodiscard]] Value from_cbor(const std::string& bytes) {
  try {
    return nlohmann::json::from_cbor(bytes).get<Value>();
  } catch (const nlohmann::json::exception& error) {
    throw ProtocolError(error.what());
  }
}

}  // namespace lockstep
