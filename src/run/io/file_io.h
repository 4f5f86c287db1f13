#pragma once
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "run/io/bytes.h"
#include "run/io/disk.h"

/// Large files, read and written in chunks. `on_progress` may be empty, and follows each chunk.
namespace lockstep {

using Progress = std::function<void()>;
/// Hands all of a file's bytes to the sink.
using ByteSource = std::function<void(const ByteSink&)>;

struct FileDigest {
  std::uint64_t size = 0;
  std::uint32_t crc32 = 0;
  bool operator==(const FileDigest&) const = default;
};

/// Creates `file` and makes its bytes, though not yet its name, durable. Throws Error.
FileDigest write_streamed(Disk& disk, const Path& file, const ByteSource& source,
                          const Progress& on_progress);

/// After a crash at any point, `file` holds all of its old bytes or all of the new ones. Writes
/// through a symbolic link, and refuses a directory or a device. Throws Error, leaving no part.
void replace_streamed(Disk& disk, const Path& file, const ByteSource& source,
                      const Progress& on_progress);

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

/// An Error's message without its remedy.
[[nodiscard]] std::string cause_of(const std::exception& error);

}  // namespace lockstep
