#pragma once
#include "base/os/files.h"

namespace lockstep {

/// In Unix seconds, by the file system's clock; 0 if there is no such file.
[[nodiscard]] double modified_at(const Path& file);

}  // namespace lockstep
