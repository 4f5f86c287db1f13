#pragma once
#include <vector>

#include "base/os/files.h"

namespace lockstep {

/// Replaces `output`, atomically, with one HTML page that needs no other file. Each directory is a
/// run's, live or ended, or a sweep's, or has runs beneath it. A file of a run that cannot be read
/// is named in the page. Throws UsageError for a directory without runs or for over 1,000 runs, and
/// Error if the page cannot be written.
void write_report(const std::vector<Path>& directories, const Path& output);

}  // namespace lockstep
