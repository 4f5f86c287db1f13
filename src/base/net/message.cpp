#include "base/net/message.h"

#include "base/text.h"

namespace lockstep {

const std::string& Message::text(std::size_t index) const {
  if (index >= fields.size()) throw ProtocolError("a message lacks a field");
  return fields[index];
}

std::int64_t Message::number(std::size_t index) const {
  const auto value = parse_int(text(index));
  if (!value) throw ProtocolError("a message has text in place of a number");
  return *value;
}

std::string Message::take(std::size_t index) {
  (void)text(index);
  return std::move(fields[index]);
}

}  // namespace lockstep
