#include "base/net/message.h"

namespace lockstep {

const std::string& Message::text(std::size_t index) const {
  if (index >= fields.size()) throw ProtocolError("a message lacks a field");
  return fields[index];
}

std::string Message::take(std::size_t index) {
  (void)text(index);
  return std::move(fields[index]);
}

}  // namespace lockstep
