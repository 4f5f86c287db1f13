#pragma once
#include <functional>

namespace lockstep {

/// Runs a rank's `body`, leaves the job in good order, and returns the exit status. An exception
/// fails the whole job, and is reported once.
[[nodiscard]] int run_guarded(const std::function<void()>& body);

}  // namespace lockstep
