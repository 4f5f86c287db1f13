#pragma once
#include <cstdint>
#include <string>
#include <string_view>

#include "base/byte_stream.h"
#include "base/malformed.h"
#include "base/utf8.h"

namespace lockstep {

/// Reads forward through bytes that cannot be trusted. Throws Malformed at their end.
class ByteReader {
 public:
  /// `what` names the bytes in that message, and must outlive the reader.
  ByteReader(std::string_view bytes, std::string_view what) : rest_(bytes), what_(what) {}

  std::string_view take(std::uint64_t count);
  /// An unsigned little-endian number of up to 8 bytes.
  std::uint64_t number(int width);
  /// Up to the next newline, which is dropped.
  std::string_view line();
  [[nodiscard]] std::size_t left() const { return rest_.size(); }

 private:
  std::string_view rest_;
  std::string_view what_;
};

/// Appends the low `width` bytes of `value`, little-endian.
void append_number(std::string& bytes, std::uint64_t value, int width);

/// zlib's CRC-32, continued from `so_far`.
[[nodiscard]] std::uint32_t crc32_of(std::string_view bytes, std::uint32_t so_far = 0);

}  // namespace lockstep
