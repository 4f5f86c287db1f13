#pragma once
#include <gmock/gmock.h>
#include <lockstep/error.h>
#include <zlib.h>

#include <cstdint>
#include <initializer_list>
#include <string>

#include "support/scratch.h"
#include "vision/files/image_set.h"

namespace lockstep::testing {

using namespace vision;  // NOLINT(google-build-using-namespace): these tests are of that wing.

inline std::string gzipped(const std::string& bytes) {
  const Scratch scratch;
  gzFile file = gzopen((scratch / "file.gz").c_str(), "wb");
  gzfwrite(bytes.data(), 1, bytes.size(), file);
  gzclose(file);
  return read_file(scratch / "file.gz", bytes.size() + 4096);
}

/// Bytes 1, 2, 3 ..., modulo `period`.
inline std::string counting(std::size_t size, int period = 251) {
  std::string bytes(size, '\0');
  for (std::size_t i = 0; i < size; ++i) bytes[i] = static_cast<char>((i + 1) % period);
  return bytes;
}

inline std::string idx_file(std::initializer_list<std::uint32_t> sizes, const std::string& data) {
  std::string bytes{0, 0, 8, static_cast<char>(sizes.size())};
  for (const std::uint32_t size : sizes) {
    for (const unsigned shift : {24U, 16U, 8U, 0U}) bytes += static_cast<char>(size >> shift);
  }
  return bytes + data;
}

inline std::string cifar_record(int label) { return static_cast<char>(label) + counting(3072); }

inline std::string as_text(const std::vector<std::uint8_t>& bytes) {
  return {bytes.begin(), bytes.end()};
}

/// Matches a function that throws `Failure` with all of `parts` in its message.
template <typename Failure = UsageError>
auto fails_with(const auto&... parts) {
  return ::testing::ThrowsMessage<Failure>(::testing::AllOf(::testing::HasSubstr(parts)...));
}

}  // namespace lockstep::testing
