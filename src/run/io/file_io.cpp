#include "run/io/file_io.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <lockstep/error.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "base/error_text.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t chunk_bytes = std::size_t{4} << 20U;

[[noreturn]] void throw_unreadable(const Path& path) {
  const int error = errno;
  throw UsageError(
      fmt::format("cannot read {}: {}", path.string(), std::generic_category().message(error)),
      error == EACCES ? "check its permissions" : "check the path");
}

}  // namespace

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

Path resolve_output(const Path& path) {
  Path target = resolve_path(path);
  if (is_taken(target) && type_of(target) != fs::file_type::regular) {
    throw UsageError(fmt::format("cannot write {}: it is not a regular file", path.string()),
                     "give the name of a file");
  }
  return target;
}

std::string cause_of(const std::exception& error) { return split_error(error.what()).cause; }

}  // namespace lockstep
