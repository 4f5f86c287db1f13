#pragma once
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "base/os/files.h"

namespace lockstep {

/// A discarded value if `text` is not JSON, or is nested over 32 deep.
[[nodiscard]] nlohmann::json parse_shallow_json(std::string_view text);

/// On one line, with U+FFFD for bytes that are not UTF-8.
[[nodiscard]] std::string json_line(const nlohmann::json& json);

/// Hands `read` the object in `file`, unless there is no such file. Throws UsageError if it is over
/// 64 MiB, its format_version is above `format_version`, or `read` finds a field missing or wrong.
void read_json_file(const Path& file, int format_version,
                    const std::function<void(const nlohmann::json&)>& read);

/// Replaces `file` atomically with `fields` and the format_version. Throws Error.
void write_json_file(const Path& file, int format_version, nlohmann::json fields);

}  // namespace lockstep
