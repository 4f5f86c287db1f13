#pragma once
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/os/files.h"

struct gzFile_s;

namespace lockstep::vision {

/// Reads a dataset's file from start to end, through gzip if its content says so.
/// Every failure is a UsageError that names the file.
class DataFile {
 public:
  /// The most that one file may hold once decompressed.
  static constexpr std::uint64_t kMaxBytes = std::uint64_t{16} << 30U;

  explicit DataFile(Path path);

  /// Fills `bytes`, unless the file ends first; returns how many were read. Gzip's checksum is
  /// only tested at the end, so read until a call comes up short.
  [[nodiscard]] std::size_t read(std::span<std::uint8_t> bytes);

  /// All that is left, which must be exactly `size` bytes. Memory follows the bytes really found,
  /// so `size` may come from a damaged header.
  [[nodiscard]] std::vector<std::uint8_t> read_rest(std::uint64_t size);

  /// Throws UsageError: "<path> <problem>".
  [[noreturn]] void refuse(const std::string& problem) const;

 private:
  Path path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::uint64_t bytes_read_ = 0;
};

}  // namespace lockstep::vision
