#include "run/weights/npy.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>

#include "base/text.h"
#include "base/utf8.h"

namespace lockstep {
namespace {

/// In the header, which is a Python dictionary: what follows a key, up to any of `ends`.
std::string_view npy_field(std::string_view header, std::string_view key, std::string_view ends) {
  const std::size_t at = header.find(fmt::format("'{}':", key));
  if (at == std::string_view::npos) return {};
  const std::string_view rest = trim(header.substr(at + key.size() + 3));
  return rest.substr(0, rest.find_first_of(ends, 1));
}

/// From "'<f4" to "F32"; empty for what is no plain number.
std::string dtype_of_npy(std::string_view descr) {
  const std::map<char, const char*> kinds{{'f', "F"}, {'i', "I"}, {'u', "U"}, {'c', "C"}};
  if (descr == "'|b1") return "BOOL";
  if (descr.size() < 4 || descr.size() > 5 || descr[1] == '>' || !kinds.contains(descr[2]))
    return {};
  return fmt::format("{}{}", kinds.at(descr[2]), 8 * parse_int(descr.substr(3)).value_or(0));
}

}  // namespace

NpyArray decode_npy(std::shared_ptr<const std::string> bytes, const std::string& origin) {
  const auto damaged = [&] {
    return UsageError(origin + " is a damaged or incomplete .npy file", "copy or save it again");
  };
  std::string_view rest = *bytes;
  if (rest.size() < 12) throw damaged();
  const std::size_t digits = rest[6] == 1 ? 2 : 4;
  std::size_t length = 0;
  for (std::size_t i = digits; i-- > 0;)
    length = length * 256 + static_cast<unsigned char>(rest[8 + i]);
  rest.remove_prefix(8 + digits);
  const std::string_view header = rest.substr(0, length);
  const std::string_view descr = npy_field(header, "descr", "'");
  const std::string_view shape = npy_field(header, "shape", ")");
  if (length > rest.size() || descr.empty() || !shape.starts_with('(')) throw damaged();

  NpyArray array{.tensor = {.dtype = dtype_of_npy(descr), .bytes = rest.substr(length)},
                 .is_transposed = npy_field(header, "fortran_order", ",}") == "True"};
  HostTensor& tensor = array.tensor;
  if (element_bits(tensor.dtype) < 8) {
    throw UsageError(
        fmt::format("{} holds NumPy's type {}, which is no little-endian number that a tensor has",
                    origin, descr.starts_with('\'') ? printable(descr) + '\'' : "of records"),
        "convert it before saving, as with array.astype('float32')");
  }
  for (const std::string& size : split(shape.substr(1, 2048), ',')) {
    if (!trim(size).empty()) tensor.shape.push_back(parse_int(size).value_or(-1));
  }
  if (byte_count(tensor.dtype, tensor.shape) != tensor.bytes.size()) throw damaged();
  if (array.is_transposed) std::ranges::reverse(tensor.shape);
  tensor.owner = std::move(bytes);
  return array;
}

}  // namespace lockstep
