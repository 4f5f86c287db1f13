#include "cluster/launchers/launch.h"

namespace lockstep {

std::optional<Launch> detect_openmpi(Variables& vars, const LaunchContext& context) {
  if (!vars.has("OMPI_COMM_WORLD_RANK") && !vars.has("OMPI_COMM_WORLD_SIZE")) return std::nullopt;
  // OMPI_COMM_WORLD_NODE_RANK counts within a node: it is not the node's index.
  Launch launch = read_ranks(vars, "openmpi",
                             {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                              "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"});
  const std::string nodes_name = "OMPI_MCA_orte_num_nodes";
  if (const auto nodes = vars.count(nodes_name); nodes && !launch.topology.num_nodes) {
    set_num_nodes(launch, vars, nodes_name, *nodes);
  }
  place_mpi_launch(launch, vars, context.host);
  launch.topology.launch_id =
      vars.text(vars.first_set({"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}));
  return launch;
}

}  // namespace lockstep
