#include "run/weights/host_tensor.h"

#include <fmt/ranges.h>
#include <lockstep/error.h>

#include <bit>

#include "run/io/bytes.h"

namespace lockstep {

static_assert(std::endian::native == std::endian::little,
              "tensors are stored as memory holds them");

int element_bits(std::string_view dtype) {
  static const std::map<std::string_view, int> widths = {
      {"F4", 4},   {"F6_E2M3", 6},     {"F6_E3M2", 6},     {"BOOL", 8},    {"U8", 8},
      {"I8", 8},   {"F8_E5M2", 8},     {"F8_E4M3", 8},     {"F8_E8M0", 8}, {"I16", 16},
      {"U16", 16}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"F16", 16},    {"BF16", 16},
      {"I32", 32}, {"U32", 32},        {"F32", 32},        {"I64", 64},    {"U64", 64},
      {"F64", 64}, {"C64", 64}};
  const auto found = widths.find(dtype);
  return found == widths.end() ? 0 : found->second;
}

std::optional<std::int64_t> element_count(const std::vector<std::int64_t>& shape) {
  constexpr std::int64_t limit = std::int64_t{1} << 56U;  // So that a count of bits fits too.
  if (shape.size() > max_dimensions) return std::nullopt;
  std::int64_t product = 1;  // Without the zeros: an empty tensor's strides must not overflow.
  bool empty = false;
  for (const std::int64_t size : shape) {
    if (size < 0 || size > limit / product) return std::nullopt;
    if (size == 0) {
      empty = true;
    } else {
      product *= size;
    }
  }
  return empty ? 0 : product;
}

std::optional<std::uint64_t> byte_count(std::string_view dtype,
                                        const std::vector<std::int64_t>& shape) {
  const int bits = element_bits(dtype);
  const auto count = element_count(shape);
  if (bits == 0 || !count || *count * bits % 8 != 0) return std::nullopt;
  return *count * bits / 8;
}

std::string describe_shape(const std::vector<std::int64_t>& shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

void check_tensors(const HostTensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (!is_utf8(name)) {
      throw UsageError(fmt::format("the tensor name '{}' is not UTF-8", printable(name)),
                       "rename the tensor");
    }
    if (byte_count(tensor.dtype, tensor.shape) == tensor.bytes.size()) continue;
    throw UsageError(fmt::format("cannot save '{}': {} bytes are no tensor of type {} and shape {}",
                                 printable(name), tensor.bytes.size(), printable(tensor.dtype),
                                 describe_shape(tensor.shape)),
                     "save dense tensors of the types that safetensors has");
  }
}

}  // namespace lockstep
