#pragma once
#include <string_view>

#include "base/os/files.h"

namespace lockstep {

/// Appends whole `lines` in one write: after `header` if the file is new, and on a line of their
/// own if a crash has torn the last one. Throws Error.
void append_lines(const Path& file, std::string_view lines, std::string_view header = {});

}  // namespace lockstep
