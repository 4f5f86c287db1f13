#include "cluster/launchers/launch.h"

namespace lockstep {

// This is `horovodrun --gloo`. With --mpi it gives only the MPI launcher's variables.
std::optional<Launch> detect_horovod(Variables& vars, const LaunchContext& context) {
  if (!vars.has("HOROVOD_RANK") && !vars.has("HOROVOD_SIZE")) return std::nullopt;
  Launch launch =
      read_ranks(vars, "horovod",
                 {"HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE"});
  Topology& topology = launch.topology;
  // The cross rank counts the nodes that have this local rank: all of them only in an even launch.
  const auto node = vars.index("HOROVOD_CROSS_RANK", "HOROVOD_CROSS_SIZE");
  const auto nodes = vars.count("HOROVOD_CROSS_SIZE");
  if (!nodes) {
    estimate_node_rank(topology, {}, context.host);
  } else if (topology.local_rank == 0 ||
             std::int64_t{*nodes} * topology.local_world_size.value_or(0) == topology.world_size) {
    set_num_nodes(launch, vars, "HOROVOD_CROSS_SIZE", *nodes);
    topology.node_rank = node;
  }
  // This server is in horovodrun itself, which need not be on rank 0's host.
  if (vars.has("HOROVOD_GLOO_RENDEZVOUS_PORT")) {
    topology.launch_id =
        vars.text("HOROVOD_GLOO_RENDEZVOUS_ADDR") + "/" + vars.text("HOROVOD_GLOO_RENDEZVOUS_PORT");
  }
  return launch;
}

}  // namespace lockstep
