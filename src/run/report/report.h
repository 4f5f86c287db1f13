#pragma once
#include <vector>

#include "base/os/files.h"

namespace lockstep {

/// Replaces `output`, atomically, with one HTML page that needs no other file. Each directory is a
/// run's, live or ended, or a sweep's, or has runs beneath it. A file of a run that cannot be read
/// is named in the page. Throws UsageError for a directory without runs, for over 1,000 runs or,
/// unless forced, if `output` is something other than a report; Error if it cannot be written.
void write_report(const std::vector<Path>& directories, const Path& output, bool force = false);

}  // namespace lockstep
