#pragma once
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/byte_stream.h"
#include "base/os/files.h"

struct zip;

/// The ZIP container of torch.save's files, through libzip.
namespace lockstep {

using ZipHandle = std::unique_ptr<zip, void (*)(zip*)>;

/// Reads only the entries that are asked for. Each call throws Malformed.
class ZipReader {
 public:
  struct Entry {
    std::uint64_t index = 0;
    std::uint64_t size = 0;  ///< Once unpacked.
    std::uint64_t packed_size = 0;
    bool has_checksum = true;
  };

  explicit ZipReader(const Path& file);

  [[nodiscard]] const std::map<std::string, Entry>& entries() const { return entries_; }
  /// Allocates the entry's size, so check that first. Requires one of `entries`.
  [[nodiscard]] std::string read(const std::string& name);

 private:
  ZipHandle archive_;
  std::map<std::string, Entry> entries_;
};

/// Names and contents, in order.
using ZipContents = std::vector<std::pair<std::string, std::string_view>>;

/// Streams an archive of uncompressed entries, each aligned to 64 bytes for mmap's sake. Holds a
/// copy of one entry at a time. Equal contents give equal bytes. Throws Error.
void stream_zip(const ZipContents& contents, const ByteSink& sink);

}  // namespace lockstep
