#pragma once
#include <string_view>

#include "base/os/files.h"

/// The process's messages. Every call is thread-safe and writes whole lines.
namespace lockstep::console {

/// Ranks other than 0 are quiet: `info` and `warn` then go to the log file alone.
void set_quiet(bool quiet);

/// From now on `info` goes to standard error, for a command whose standard output is its result.
void keep_stdout_clean();

/// From now on, every message is also appended to `file`, after `first_line`. Throws Error.
void open_log(const Path& file, std::string_view first_line);

/// To standard output.
void info(std::string_view message);
/// "warning: ..." to standard error.
void warn(std::string_view message);
/// "error: ..." to standard error, even when quiet.
void error(std::string_view message);
/// To the log file alone.
void record(std::string_view message);

/// Replaces the terminal's last line, as a progress bar does; messages scroll above it.
/// Empty text clears it.
void show_status(std::string_view line);

}  // namespace lockstep::console
