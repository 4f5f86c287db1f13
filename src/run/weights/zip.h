#pragma once
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "run/io/bytes.h"

/// As much of ZIP as torch.save needs. Entries are read in place, with no copy.
namespace lockstep {

struct ZipEntry {
  std::string_view stored;  ///< The bytes as the archive holds them.
  std::uint64_t size = 0;   ///< Once inflated.
  std::uint32_t crc32 = 0;
  bool deflated = false;
};

/// The entries by name, as views of `archive`. Reads ZIP64. Throws Malformed.
[[nodiscard]] std::map<std::string_view, ZipEntry> list_zip(std::string_view archive);

/// Allocates `entry.size` bytes, so check that first. Throws Malformed.
[[nodiscard]] std::string inflate_entry(const ZipEntry& entry);

/// Streams a ZIP64 archive of uncompressed entries, each aligned to 64 bytes for mmap's sake.
class ZipWriter {
 public:
  explicit ZipWriter(ByteSink sink) : sink_(std::move(sink)) {}

  void add(const std::string& name, std::string_view bytes);
  /// Call once, after the last entry.
  void finish();

 private:
  ByteSink sink_;
  std::string directory_;
  std::uint64_t offset_ = 0;
  std::uint64_t count_ = 0;
};

}  // namespace lockstep
