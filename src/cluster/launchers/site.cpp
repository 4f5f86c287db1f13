#include <lockstep/error.h>

#include <mutex>

#include "cluster/launchers/launch.h"

namespace lockstep {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<LauncherDetector> detectors;
};

Registry& registry() {
  static Registry instance;
  return instance;
}

void check_range(const Topology& topology, const std::string& field, std::optional<int> value,
                 int low, int high) {
  if (!value || (*value >= low && *value <= high)) return;
  throw UsageError("the launcher '" + topology.launcher + "' gave " + field + " " +
                       std::to_string(*value) + ", which is not from " + std::to_string(low) +
                       " to " + std::to_string(high),
                   "check the function that was passed to lockstep::register_launcher");
}

void check_topology(const Topology& topology) {
  const int size = topology.world_size;
  check_range(topology, "world_size", size, 1, kMaxRanks);
  check_range(topology, "rank", topology.rank, 0, size - 1);
  check_range(topology, "local_world_size", topology.local_world_size, 1, size);
  check_range(topology, "local_rank", topology.local_rank, 0,
              topology.local_world_size.value_or(size) - 1);
  check_range(topology, "num_nodes", topology.num_nodes, 1, size);
  check_range(topology, "node_rank", topology.node_rank, 0, topology.num_nodes.value_or(size) - 1);
  check_range(topology, "main_port", topology.main_port, 1, 65535);
}

}  // namespace

void register_launcher(LauncherDetector detect) {
  if (!detect) throw UsageError("register_launcher was given no function", "pass it a detector");
  const std::scoped_lock lock(registry().mutex);
  registry().detectors.push_back(std::move(detect));
}

std::optional<Launch> detect_site_launcher(const Environment& env, const std::string& host) {
  const auto detectors = [] {
    const std::scoped_lock lock(registry().mutex);
    return registry().detectors;
  }();
  for (const LauncherDetector& detect : detectors) {
    auto topology = detect(env, host);
    if (!topology) continue;
    if (topology->launcher.empty() || topology->launcher == "none") topology->launcher = "site";
    check_topology(*topology);
    Launch launch;
    launch.topology = std::move(*topology);
    launch.size_origin = launch.local_origin = launch.nodes_origin = "from its detector";
    launch.node_rank_stated = launch.topology.node_rank.has_value();
    launch.output_merged = false;
    launch.can_run_mpi = true;  // Only MPI_Init can tell.
    return launch;
  }
  return std::nullopt;
}

}  // namespace lockstep
