#pragma once
#include <functional>

#include "base/json.h"
#include "base/os/files.h"

namespace lockstep {

/// Hands `read` the object in `file`, unless there is no such file. Throws UsageError if it is over
/// 64 MiB, its format_version is above `format_version`, or `read` finds a field missing or wrong.
void read_json_file(const Path& file, int format_version,
                    const std::function<void(const nlohmann::json&)>& read);

/// Replaces `file` atomically with `fields` and the format_version. Throws Error.
void write_json_file(const Path& file, int format_version, nlohmann::json fields);

}  // namespace lockstep
