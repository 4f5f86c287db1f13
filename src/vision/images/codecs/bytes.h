#pragma once
#include <cstdint>
#include <string_view>

namespace lockstep::vision {

enum class ByteOrder : std::uint8_t { kLittle, kBig };

/// The unsigned integer of `width` bytes, at most 4, at `offset`; 0 if that is past the end.
[[nodiscard]] inline std::uint32_t integer_at(std::string_view bytes, std::size_t offset, int width,
                                              ByteOrder order = ByteOrder::kLittle) {
  if (offset + width > bytes.size()) return 0;
  std::uint32_t value = 0;
  for (int i = 0; i < width; ++i) {
    const int place = order == ByteOrder::kBig ? i : width - 1 - i;
    value = value << 8U | static_cast<std::uint8_t>(bytes[offset + place]);
  }
  return value;
}

[[nodiscard]] inline const std::uint8_t* unsigned_data(std::string_view bytes) {
  return reinterpret_cast<const std::uint8_t*>(bytes.data());
}

}  // namespace lockstep::vision
