#include <lockstep/error.h>

#include <array>

#include "base/text.h"
#include "cluster/launchers/launch.h"

namespace lockstep {
namespace {

/// A variable that shows a launch of several processes once it reaches `least`.
struct SignOfPeers {
  const char* name;
  int least;
};

constexpr auto kSignsOfPeers = std::to_array<SignOfPeers>({
    {"PMIX_RANK", 1},
    {"PMI_LOCAL_RANK", 1},
    {"LOCAL_RANK", 1},
    {"MPI_LOCALRANKID", 1},
    {"PMI_LOCAL_SIZE", 2},
    {"LOCAL_WORLD_SIZE", 2},
    {"MPI_LOCALNRANKS", 2},
    {"ALPS_APP_PE", 1},          // Cray's aprun.
    {"MV2_COMM_WORLD_RANK", 1},  // MVAPICH.
    {"MV2_COMM_WORLD_SIZE", 2},
    {"MPIRUN_RANK", 1},
    {"MPIRUN_NPROCS", 2},
    {"MP_CHILD", 1},  // IBM's poe.
    {"FLUX_TASK_RANK", 1},
    {"FLUX_JOB_SIZE", 2},
    {"AWS_BATCH_JOB_NODE_INDEX", 1},
    {"AWS_BATCH_JOB_NUM_NODES", 2},
    {"SKYPILOT_NODE_RANK", 1},
    {"SKYPILOT_NUM_NODES", 2},
});

[[noreturn]] void refuse_launch(const std::string& cause) {
  throw UsageError(cause,
                   "have each process export RANK and WORLD_SIZE before the program starts, with "
                   "MASTER_ADDR on several nodes; or pass --launcher none to make each a job of "
                   "its own");
}

}  // namespace

void refuse_unknown_launch(const Variables& vars, const Environment& env,
                           const std::optional<Starter>& starter) {
  if (is_started_by_pals(vars)) {
    refuse_launch(vars.show("PALS_RANKID") +
                  " shows a launch by PALS, but neither PALS_APINFO, PMI_SIZE, nor PALS_LOCAL_SIZE "
                  "with PBS_NODEFILE gives the number of ranks");
  }
  // A batch script inherits the variables of whatever submitted it.
  const bool in_batch_script = starter && starter->launcher == "none";
  for (const auto& [name, least] : kSignsOfPeers) {
    const std::string value = variable(env, name);
    if (parse_int(value).value_or(0) < least) continue;
    if (in_batch_script && variable(starter->handed, name) == value) continue;
    refuse_launch(vars.show(name) +
                  " shows that this process is one of several, but lockstep does not know their "
                  "launcher");
  }
}

std::vector<std::string> unknown_launcher_variables() {
  std::vector<std::string> names;
  names.reserve(kSignsOfPeers.size());
  for (const SignOfPeers& sign : kSignsOfPeers) names.emplace_back(sign.name);
  return names;
}

}  // namespace lockstep
