#pragma once
#include <lockstep/error.h>

#include <functional>

namespace lockstep {

/// The launch does not fit the options. Every process of a node finds the same.
struct LaunchRefused : UsageError {
  explicit LaunchRefused(const UsageError& error) : UsageError(error) {}
};

/// Runs a rank's `body`, leaves the job in good order, and returns the exit status. An exception
/// fails the whole job, and is reported once.
[[nodiscard]] int run_guarded(const std::function<void()>& body);

}  // namespace lockstep
