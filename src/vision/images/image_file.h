#pragma once
#include <cstdint>
#include <string>

#include "base/os/files.h"

namespace lockstep::vision {

inline constexpr std::int64_t kMaxFileBytes = std::int64_t{1} << 30;

/// The file's first `wanted` bytes, or all if it has fewer. Throws BadImage if the fault is the
/// file's, and Error if it is the file system's.
[[nodiscard]] std::string read_image_file(const Path& file, std::int64_t wanted = kMaxFileBytes);

/// Whether an errno means a missing or forbidden file, which trying again would not mend.
[[nodiscard]] bool is_fault_of_file(int error);

/// `count` bytes from `offset`, or fewer if the file ends. `file` is for the message. Throws Error.
[[nodiscard]] std::string read_part(int fd, const Path& file, std::int64_t offset,
                                    std::int64_t count);

}  // namespace lockstep::vision
