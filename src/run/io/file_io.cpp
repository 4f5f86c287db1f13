#include "run/io/file_io.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t chunk_bytes = std::size_t{4} << 20U;
/// Smaller pieces are gathered, since network file systems charge by the call.
constexpr std::size_t gather_bytes = std::size_t{256} << 10U;
/// One sync of many gigabytes would report no progress for minutes.
constexpr std::uint64_t sync_bytes = std::uint64_t{128} << 20U;

[[noreturn]] void throw_unreadable(const Path& path) {
  const int error = errno;
  throw UsageError(
      fmt::format("cannot read {}: {}", path.string(), std::generic_category().message(error)),
      error == EACCES ? "check its permissions" : "check the path");
}

}  // namespace

FileDigest write_streamed(Disk& disk, const Path& file, const ByteSource& source,
                          const Progress& on_progress) {
  const std::unique_ptr<Disk::File> output = disk.create(file);
  FileDigest digest;
  std::uint64_t synced = 0;
  const auto write = [&](std::string_view bytes) {
    while (!bytes.empty()) {
      const std::string_view chunk = bytes.substr(0, chunk_bytes);
      bytes.remove_prefix(chunk.size());
      digest = {digest.size + chunk.size(), crc32_of(chunk, digest.crc32)};
      output->append(chunk);
      if (digest.size - synced >= sync_bytes) {
        output->sync();
        synced = digest.size;
      }
      if (on_progress) on_progress();
    }
  };
  std::string gathered;
  source([&](std::string_view piece) {
    const bool large = piece.size() >= gather_bytes;
    if (!large) gathered += piece;
    if (large || gathered.size() >= gather_bytes) {
      write(gathered);
      gathered.clear();
    }
    if (large) write(piece);
  });
  write(gathered);
  output->sync();
  return digest;
}

void replace_streamed(Disk& disk, const Path& file, const ByteSource& source,
                      const Progress& on_progress) {
  const Path target = resolve_path(file);
  if (is_taken(target) && type_of(target) != fs::file_type::regular) {
    throw UsageError(fmt::format("cannot write {}: it is not a regular file", file.string()),
                     "give the name of a file");
  }
  const Path staging = Path(target) += ".partial";
  try {
    if (is_taken(staging)) disk.remove(staging);
    write_streamed(disk, staging, source, on_progress);
    disk.rename(staging, target);
  } catch (...) {
    try {
      disk.remove(staging);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first failure is the cause.
    }
    throw;
  }
  disk.sync_directory(target.parent_path());
}

InputFile::InputFile(Path path)
    : path_(std::move(path)), fd_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  if (!fd_ || ::fstat(fd_.get(), &status) != 0) throw_unreadable(path_);
  if (!S_ISREG(status.st_mode)) {
    throw UsageError(fmt::format("cannot read {}: it is not a regular file", path_.string()),
                     "save the data to a file, and give that file's name");
  }
  size_ = static_cast<std::uint64_t>(status.st_size);
}

std::string InputFile::read(std::uint64_t count, const ByteSink& on_chunk) const {
  count = std::min(count, size_);
  std::string bytes;
  try {
    bytes.reserve(count);
  } catch (const std::bad_alloc&) {
    throw Error(fmt::format("there is no memory for the {} bytes of {}", count, path_.string()),
                "ask for more memory");
  }
  while (bytes.size() < count) {
    const std::size_t start = bytes.size();
    bytes.resize(std::min<std::uint64_t>(count, start + chunk_bytes));
    const ssize_t got =
        ::pread(fd_.get(), &bytes[start], bytes.size() - start, static_cast<off_t>(start));
    if (got < 0 && errno != EINTR) throw_unreadable(path_);
    bytes.resize(start + static_cast<std::size_t>(std::max<ssize_t>(got, 0)));
    if (got == 0) break;
    if (on_chunk) on_chunk(std::string_view(bytes).substr(start));
  }
  return bytes;
}

fs::file_type type_of(const Path& path) {
  std::error_code error;
  const fs::file_status status = fs::symlink_status(path, error);
  return error ? fs::file_type::not_found : status.type();
}

bool is_taken(const Path& path) { return type_of(path) != fs::file_type::not_found; }

std::vector<std::string> list_names(const Path& directory) {
  std::vector<std::string> names;
  std::error_code error;
  fs::directory_iterator entry(directory, error);
  // A dangling link is not an empty directory: what it led to may only be unmounted.
  if (error == std::errc::no_such_file_or_directory && !is_taken(directory)) return names;
  for (; !error && entry != fs::directory_iterator(); entry.increment(error)) {
    names.push_back(entry->path().filename().string());
  }
  if (error) {
    errno = error.value();
    throw_file_error("list", directory);
  }
  std::ranges::sort(names);
  return names;
}

Path resolve_path(const Path& path) {
  std::error_code error;
  Path resolved = fs::absolute(path, error);
  if (!error) resolved = fs::weakly_canonical(resolved, error);
  if (error) {
    errno = error.value();
    throw_file_error("reach", path);
  }
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

std::string cause_of(const std::exception& error) {
  const std::string_view message = error.what();
  return std::string(message.substr(0, message.rfind("\n  fix: ")));
}

}  // namespace lockstep
