#pragma once
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/os/durable_write.h"
#include "run/io/bytes.h"

/// Large files, read in chunks, and questions about paths.
namespace lockstep {

/// Called after each chunk. May be empty.
using Progress = std::function<void()>;

struct FileDigest {
  std::uint64_t size = 0;
  std::uint32_t crc32 = 0;

  void add(std::string_view bytes) { *this = {size + bytes.size(), crc32_of(bytes, crc32)}; }
  bool operator==(const FileDigest&) const = default;
};

/// A regular file, open for reading. Each call throws UsageError.
class InputFile {
 public:
  /// Refuses a pipe or a device, which could block or never end.
  explicit InputFile(Path path);

  [[nodiscard]] std::uint64_t size() const { return size_; }
  /// The first `count` bytes, or all if there are fewer. `on_chunk` sees them as they arrive.
  [[nodiscard]] std::string read(std::uint64_t count, const ByteSink& on_chunk = {}) const;

 private:
  Path path_;
  UniqueFd fd_;
  std::uint64_t size_ = 0;
};

/// What has this name, not following a final link. `not_found` also if that cannot be told.
[[nodiscard]] std::filesystem::file_type type_of(const Path& path);
[[nodiscard]] bool is_taken(const Path& path);

/// The names in a directory, sorted; none if it does not exist. Throws Error.
[[nodiscard]] std::vector<std::string> list_names(const Path& directory);

/// An absolute path with no links and no final slash. It need not exist. Throws Error.
[[nodiscard]] Path resolve_path(const Path& path);

/// The file that an output named `path` replaces, which is behind any link. Throws UsageError for a
/// directory or a device.
[[nodiscard]] Path resolve_output(const Path& path);

/// An Error's message without its remedy.
[[nodiscard]] std::string cause_of(const std::exception& error);

}  // namespace lockstep
