#pragma once
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/os/environment.h"
#include "base/os/files.h"

/// Shares this machine among one user's local jobs: each CPU and GPU is a file that a job locks.
/// A lock ends with its process, so nothing is ever left taken.
namespace lockstep::jobs {

/// Names the directory of those files. Jobs that name different ones do not wait for each other.
inline constexpr const char* kSlotsVariable = "LOCKSTEP_SLOTS_DIR";

struct Devices {
  std::vector<std::string> cpus{};  ///< By the kernel's numbers.
  std::vector<std::string> gpus{};  ///< As CUDA_VISIBLE_DEVICES names them.
};

/// What this process may use: its affinity, cut to a cgroup's quota or Slurm's grant.
[[nodiscard]] Devices granted_devices(const Environment& env);

struct Reservation {
  Devices devices{};
  std::vector<UniqueFd> locks{};
};

/// Waits until that many of the granted devices are free, or until `give_up` says so. Jobs gather
/// their devices one job at a time, so a large one is not starved by small ones. Throws Error.
[[nodiscard]] std::optional<Reservation> reserve(int cpus, int gpus, const Environment& env,
                                                 const std::function<bool()>& give_up);

}  // namespace lockstep::jobs
