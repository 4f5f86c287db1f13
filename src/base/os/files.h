#pragma once
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

#include "base/os/unique_fd.h"

namespace lockstep {

using Path = std::filesystem::path;

/// Throws Error for the current errno: "cannot <action> <path>: <the system's reason>".
[[noreturn]] void throw_file_error(std::string_view action, const Path& path);

/// open(2) with O_CLOEXEC. Throws Error.
[[nodiscard]] UniqueFd open_file(const Path& file, int flags);

/// Writes all of `bytes`; `file` is for the message. Throws Error.
void write_all(int fd, std::string_view bytes, const Path& file);

/// The whole of a file that the user named. Throws UsageError if it cannot be read or is larger
/// than `max_bytes`.
[[nodiscard]] std::string read_file(const Path& file, std::size_t max_bytes);

/// Makes a file's bytes, or a directory's entries, durable. Throws Error.
void sync_path(const Path& path);

/// Who may read a new file: whoever the umask allows, or its owner alone, from its creation on.
enum class Access { kUmask, kOwner };

/// After a crash at any point, `file` holds all of its old bytes or all of the new ones.
/// Throws Error, leaving no partial file.
void replace_file(const Path& file, std::string_view bytes, Access access = Access::kUmask);

/// mkdir -p. Throws Error.
void make_directories(const Path& directory);

}  // namespace lockstep
