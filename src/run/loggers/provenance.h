#pragma once
#include <chrono>
#include <string>

#include "base/os/files.h"
#include "run/files/run_info.h"
#include "run/loggers/tracking_setup.h"

namespace lockstep {

[[nodiscard]] double unix_seconds(
    std::chrono::system_clock::time_point time = std::chrono::system_clock::now());

/// The commit that is checked out in or above `directory`; empty if there is none. It is read from
/// the repository's files, since compute nodes often have no git.
[[nodiscard]] std::string git_commit(const Path& directory);

/// This process, now, with secrets redacted.
[[nodiscard]] RunStart describe_start(const TrackingSetup& setup, std::int64_t step);

}  // namespace lockstep
