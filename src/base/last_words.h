#pragma once
#include <chrono>
#include <optional>
#include <string_view>

/// The console of a process that must end, even if nobody reads its output or the file system under
/// its log is frozen. Nothing here waits for a thread that is stuck in base/console.h.
namespace lockstep::console {

/// As `error`, but gives up on standard error and then on the log after a second or two each.
void last_error(std::string_view message);
/// As `record`, likewise.
void last_record(std::string_view message);

struct PendingWrite {
  std::string_view target;  ///< As "standard output".
  std::chrono::steady_clock::time_point since;
};

/// The write that a thread has been in for longest, if any is in one. Never blocks.
[[nodiscard]] std::optional<PendingWrite> pending_write();

}  // namespace lockstep::console
