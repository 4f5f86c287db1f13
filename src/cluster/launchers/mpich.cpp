#include <lockstep/error.h>

#include "cluster/launchers/launch.h"

namespace lockstep {

std::optional<Launch> detect_mpich(Variables& vars, const LaunchContext& context) {
  // `srun --mpi=pmi2` sets PMI_RANK and PMI_SIZE too, but only Hydra sets MPI_LOCALNRANKS.
  const bool hydra = vars.has("MPI_LOCALNRANKS");
  if (!hydra && vars.has("SLURM_PROCID") && vars.has("SLURM_STEP_NUM_TASKS")) return std::nullopt;
  if (!vars.has("PMI_RANK") && !vars.has("PMI_SIZE")) {
    if (!vars.has("PMI_ID") || !vars.has("PMI_PORT")) return std::nullopt;
    throw UsageError(vars.show("PMI_ID") +
                         " is set, but PMI_RANK and PMI_SIZE are not, so the number of "
                         "processes is unknown",
                     "run mpiexec without -pmi-port");
  }
  Launch launch =
      read_ranks(vars, "mpich", {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"});
  place_mpi_launch(launch, vars, context.host);
  if (const auto& starter = context.request.starter) launch.topology.launch_id = starter->launch_id;
  return launch;
}

}  // namespace lockstep
