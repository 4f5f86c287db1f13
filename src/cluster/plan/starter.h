#pragma once
#include <optional>
#include <string>

#include "base/os/environment.h"
#include "base/os/files.h"

namespace lockstep {

/// The nearest Slurm or MPI daemon among this process's ancestors. Variables pass through every
/// launcher, so they alone cannot tell `mpirun srun prog` from `srun mpirun prog`. This can.
struct Starter {
  std::string launcher;      ///< "slurm", "openmpi", "mpich", or "none" for a Slurm batch script.
  Environment handed{};      ///< The variables of the task that it started.
  bool interactive = false;  ///< That task reads a terminal, and this process was typed into it.
  std::string launch_id{};   ///< From the daemon's command line, where no variable gives one.
};

/// Nothing if there is no such ancestor, or if it cannot be seen, as from inside a container.
[[nodiscard]] std::optional<Starter> find_starter(const Path& proc = "/proc");

}  // namespace lockstep
