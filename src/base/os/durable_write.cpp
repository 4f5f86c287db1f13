#include "base/os/durable_write.h"

#include <lockstep/error.h>

#include <cstdint>

namespace lockstep {
namespace {

constexpr std::size_t kChunkBytes = std::size_t{4} << 20U;
/// Smaller pieces are gathered, since network file systems charge by the call.
constexpr std::size_t kGatherBytes = std::size_t{256} << 10U;
/// One sync of many gigabytes would report no progress for minutes.
constexpr std::uint64_t kSyncBytes = std::uint64_t{128} << 20U;

}  // namespace

void write_streamed(Disk& disk, const Path& file, const ByteSource& source,
                    const WriteOptions& options) {
  const std::unique_ptr<Disk::File> output = disk.create(file, options.access);
  std::uint64_t unsynced = 0;
  const auto write = [&](std::string_view bytes) {
    while (!bytes.empty()) {
      const std::string_view chunk = bytes.substr(0, kChunkBytes);
      bytes.remove_prefix(chunk.size());
      output->append(chunk);
      unsynced += chunk.size();
      if (unsynced >= kSyncBytes) {
        output->sync();
        unsynced = 0;
      }
      if (options.on_chunk) options.on_chunk(chunk);
    }
  };
  std::string gathered;
  source([&](std::string_view piece) {
    const bool large = piece.size() >= kGatherBytes;
    if (!large) gathered += piece;
    if (large || gathered.size() >= kGatherBytes) {
      write(gathered);
      gathered.clear();
    }
    if (large) write(piece);
  });
  write(gathered);
  output->sync();
}

void replace_streamed(Disk& disk, const Path& file, const ByteSource& source,
                      const WriteOptions& options) {
  const Path staging = Path(file) += ".partial";
  try {
    // One that a crash left would keep its own permissions.
    if (std::error_code absent; exists(symlink_status(staging, absent))) disk.remove(staging);
    write_streamed(disk, staging, source, options);
    disk.rename(staging, file);
  } catch (...) {
    try {
      disk.remove(staging);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first failure is the cause.
    }
    throw;
  }
  disk.sync_directory(file.has_parent_path() ? file.parent_path() : ".");
}

}  // namespace lockstep
