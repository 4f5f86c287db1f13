#pragma once
#include <chrono>
#include <functional>
#include <string_view>

/// Work that may block for ever, for a process that is about to exit.
namespace lockstep {

/// Runs `work` on a thread of its own, and leaves it running if it takes longer than `limit`.
/// Returns whether it finished, and rethrows what it threw.
bool finish_within(std::chrono::duration<double> limit, std::function<void()> work);

/// Writes from a child process, which is killed after `limit`. A write to a frozen file system
/// cannot be interrupted, so a thread that made it would keep this process from ever ending.
void write_within(std::chrono::duration<double> limit, int fd, std::string_view bytes);

}  // namespace lockstep
