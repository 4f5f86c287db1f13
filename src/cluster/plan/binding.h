#pragma once
#include <vector>

#include "base/os/environment.h"

namespace lockstep {

/// The most CPUs that Linux can be built for.
inline constexpr int kMaxCpus = 8192;

/// The CPUs that the calling thread may run on, ascending.
[[nodiscard]] std::vector<int> read_affinity();

[[nodiscard]] int online_cpus();

/// Whether Open MPI bound this process, to `cpus` CPUs, without being asked to.
[[nodiscard]] bool bound_by_default(const Environment& env, int cpus);

}  // namespace lockstep
