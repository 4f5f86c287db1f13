#pragma once
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// A tensor as files hold it: row-major, little-endian, and perhaps unaligned.
struct HostTensor {
  std::string dtype;  ///< As safetensors spells it: "F32", "I64", "BF16", ...
  std::vector<std::int64_t> shape;
  std::string_view bytes;
  std::shared_ptr<const void> owner;  ///< Keeps `bytes` alive.
};

using HostTensors = std::map<std::string, HostTensor>;

/// The content of one weights file.
struct TensorFile {
  HostTensors tensors;
  std::map<std::string, std::string> metadata;
};

/// Files may not hold tensors of more dimensions than this.
inline constexpr std::size_t max_dimensions = 64;

/// The width of one element; 0 if safetensors has no such dtype.
[[nodiscard]] int element_bits(std::string_view dtype);

/// Nothing if the shape has too many dimensions, a negative one, or a product past 2^56.
[[nodiscard]] std::optional<std::int64_t> element_count(const std::vector<std::int64_t>& shape);

/// Nothing if the dtype or the shape is invalid, or the elements do not fill whole bytes.
[[nodiscard]] std::optional<std::uint64_t> byte_count(std::string_view dtype,
                                                      const std::vector<std::int64_t>& shape);

/// "[64, 3, 7, 7]".
[[nodiscard]] std::string describe_shape(const std::vector<std::int64_t>& shape);

/// Throws UsageError unless each tensor holds as many bytes as its dtype and shape need.
void check_tensors(const HostTensors& tensors);

}  // namespace lockstep
