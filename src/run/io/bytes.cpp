#include "run/io/bytes.h"

#include <fmt/format.h>
#include <zlib.h>

namespace lockstep {

std::string_view ByteReader::take(std::uint64_t count) {
  if (count > rest_.size()) throw Malformed(fmt::format("{} ends too early", what_));
  const std::string_view taken = rest_.substr(0, count);
  rest_.remove_prefix(count);
  return taken;
}

std::uint64_t ByteReader::number(int width) {
  std::uint64_t value = 0;
  unsigned shift = 0;
  for (const char byte : take(width)) {
    value |= std::uint64_t{static_cast<unsigned char>(byte)} << shift;
    shift += 8;
  }
  return value;
}

std::string_view ByteReader::line() {
  const std::string_view text = take(rest_.find('\n'));
  take(1);
  return text;
}

void append_number(std::string& bytes, std::uint64_t value, int width) {
  for (int i = 0; i < width; ++i, value >>= 8U) bytes += static_cast<char>(value & 0xffU);
}

std::uint32_t crc32_of(std::string_view bytes, std::uint32_t so_far) {
  if (bytes.empty()) return so_far;  // zlib starts over when given a null pointer.
  return static_cast<std::uint32_t>(
      ::crc32_z(so_far, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

}  // namespace lockstep
