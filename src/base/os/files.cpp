#include "base/os/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <lockstep/error.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "base/os/durable_write.h"
#include "base/os/write_fence.h"

namespace lockstep {
namespace {

std::string remedy_for(int error) {
  switch (error) {
    case ENOSPC:
    case EDQUOT:
      return "free some space there, or use another file system, and run the same command again";
    case EFBIG:
      return "raise the file size limit (ulimit -f) and run the same command again";
    case EACCES:
    case EPERM:
    case EROFS:
      return "check its permissions, or choose another place";
    default:
      return "check the path";
  }
}

template <typename Failure>
[[noreturn]] void throw_errno(std::string_view action, const Path& path) {
  const int error = errno;
  throw Failure(fmt::format("cannot {} {}: {}", action, path.string(),
                            std::generic_category().message(error)),
                remedy_for(error));
}

}  // namespace

void throw_file_error(std::string_view action, const Path& path) {
  throw_errno<Error>(action, path);
}

UniqueFd open_file(const Path& file, int flags) {
  if ((flags & O_ACCMODE) != O_RDONLY) WriteFence::pass(file);
  UniqueFd fd(::open(file.c_str(), flags | O_CLOEXEC, 0666));
  if (!fd) throw_file_error((flags & O_ACCMODE) == O_RDONLY ? "open" : "write", file);
  return fd;
}

void write_all(int fd, std::string_view bytes, const Path& file) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(fd, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) throw_file_error("write", file);
    bytes.remove_prefix(static_cast<std::size_t>(written));
  }
}

std::string read_file(const Path& file, std::size_t max_bytes) {
  const UniqueFd fd(::open(file.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd) throw_errno<UsageError>("read", file);
  std::error_code no_size;  // Pipes and /proc files have none.
  const auto size = std::filesystem::file_size(file, no_size);
  const auto check_size = [&](std::size_t bytes) {
    if (bytes <= max_bytes) return;
    throw UsageError(
        fmt::format("{} is larger than the limit of {} bytes", file.string(), max_bytes),
        "check that this is the file you meant");
  };
  std::string bytes;
  if (!no_size) {
    check_size(size);
    bytes.reserve(size);
  }
  std::array<char, 65536> chunk{};
  while (true) {
    const ssize_t count = ::read(fd.get(), chunk.data(), chunk.size());
    if (count == 0) return bytes;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw_errno<UsageError>("read", file);
    bytes.append(chunk.data(), static_cast<std::size_t>(count));
    check_size(bytes.size());
  }
}

void sync_path(const Path& path) {
  const UniqueFd fd = open_file(path, O_RDONLY);
  // Some network and FUSE file systems cannot sync a directory.
  if (::fsync(fd.get()) != 0 && errno != EINVAL && errno != ENOTSUP) throw_file_error("sync", path);
}

void replace_file(const Path& file, std::string_view bytes, Access access) {
  replace_streamed(real_disk(), file, [&](const ByteSink& sink) { sink(bytes); }, {access});
}

void make_directories(const Path& directory) {
  WriteFence::pass(directory);
  std::error_code error;
  std::filesystem::create_directories(directory, error);
  if (!error) return;
  errno = error.value();
  throw_file_error("create the directory", directory);
}

}  // namespace lockstep
