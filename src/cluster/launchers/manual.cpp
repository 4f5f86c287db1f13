#include <lockstep/error.h>

#include "base/net/sockets.h"
#include "base/text.h"
#include "cluster/launchers/launch.h"

// Variables that a person, a script or a platform sets, in one of two styles: RANK gives each
// process its rank, or NODE_RANK gives each node its index and leaves the ranks to be worked out.
namespace lockstep {
namespace {

/// A count, and where it came from, as "WORLD_SIZE=4".
struct StatedCount {
  int value = 1;
  std::string origin;
};

std::optional<StatedCount> from_flag(const std::optional<int>& value, const std::string& flag) {
  if (!value) return std::nullopt;
  return StatedCount{*value, flag + " " + std::to_string(*value)};
}

std::optional<StatedCount> from_variable(Variables& vars, const std::string& name) {
  // Kubeflow passes on torchrun's "auto" and "MIN:MAX", which fix no count.
  if (name.starts_with("PET_") && !parse_int(vars.text(name))) return std::nullopt;
  const auto count = vars.count(name);
  if (!count) return std::nullopt;
  return StatedCount{*count, vars.show(name)};
}

/// A Kubeflow pod runs one process, whose RANK is the pod's index.
bool in_kubeflow_pod(const Variables& vars) {
  return !vars.has("LOCAL_RANK") && (vars.has("PET_NODE_RANK") || vars.has("PET_NPROC_PER_NODE"));
}

std::string node_rank_name(Variables& vars) {
  if (vars.has("NODE_RANK") && vars.has("GROUP_RANK") &&
      vars.index("NODE_RANK", "") != vars.index("GROUP_RANK", "")) {
    vars.refuse("NODE_RANK", "contradicts " + vars.show("GROUP_RANK"));
  }
  return vars.first_set({"NODE_RANK", "GROUP_RANK", "PET_NODE_RANK"});
}

void check_node_rank(Variables& vars, const std::string& name, const Launch& launch) {
  const Topology& topology = launch.topology;
  if (topology.num_nodes && topology.node_rank >= *topology.num_nodes) {
    vars.refuse(name, "counts from 0, and so is not in a job of " +
                          count_of(*topology.num_nodes, "node") + " (" + launch.nodes_origin + ")");
  }
}

Launch launch_by_rank(Variables& vars) {
  Launch launch =
      read_ranks(vars, "manual", {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"});
  if (const auto nodes = vars.count("GROUP_WORLD_SIZE")) {
    set_num_nodes(launch, vars, "GROUP_WORLD_SIZE", *nodes);
  }
  const std::string node_name = node_rank_name(vars);
  if (const auto node = vars.index(node_name, "WORLD_SIZE")) {
    launch.topology.node_rank = node;
    launch.node_rank_stated = true;
    check_node_rank(vars, node_name, launch);
  }
  return launch;
}

struct Grid {
  StatedCount nodes;
  StatedCount devices;
};

/// Any two of the nodes, the ranks a node and WORLD_SIZE give the third. WORLD_SIZE counts ranks,
/// or nodes if it equals their number: both usages are common.
Grid read_grid(Variables& vars, const LaunchRequest& request, bool has_node_rank) {
  const auto world = from_variable(vars, "WORLD_SIZE");
  auto nodes = from_variable(vars, vars.first_set({"GROUP_WORLD_SIZE", "PET_NNODES"}));
  auto devices = from_variable(vars, vars.first_set({"LOCAL_WORLD_SIZE", "PET_NPROC_PER_NODE"}));
  const auto divide = [&](const StatedCount& part) {
    if (world->value % part.value != 0) {
      throw UsageError(world->origin + " is not a multiple of " + part.origin,
                       "set WORLD_SIZE to --num-nodes times --devices, and pass both flags");
    }
    return StatedCount{world->value / part.value, world->origin + " over " + part.origin};
  };
  if (!nodes && world && in_kubeflow_pod(vars)) nodes = devices ? divide(*devices) : *world;
  if (!nodes) nodes = from_flag(request.num_nodes, "--num-nodes");
  if (!nodes && !has_node_rank) nodes = {1, "NODE_RANK is unset"};
  if (request.devices && !(devices && vars.has("LOCAL_RANK"))) {
    devices = from_flag(request.devices, "--devices");
  }

  if (!devices) devices = world && nodes ? divide(*nodes) : StatedCount{1, "one rank a node"};
  if (!nodes) {
    nodes = world ? divide(*devices) : StatedCount{1, "neither WORLD_SIZE nor --num-nodes is set"};
  }
  const std::int64_t ranks = std::int64_t{nodes->value} * devices->value;
  if (ranks > kMaxRanks || (world && world->value != nodes->value && world->value != ranks)) {
    throw UsageError(nodes->origin + " and " + devices->origin + " make " +
                         count_of(ranks, "rank") + ", but " +
                         (world ? world->origin : "the most is " + std::to_string(kMaxRanks)),
                     "set WORLD_SIZE to --num-nodes times --devices, or unset it");
  }
  return {*nodes, *devices};
}

Launch launch_by_node(Variables& vars, const LaunchRequest& request) {
  std::string node_name = node_rank_name(vars);
  if (!vars.has(node_name)) node_name = "RANK";
  const auto node = vars.index(node_name, "");
  const auto [nodes, devices] = read_grid(vars, request, node.has_value());
  if (!node && nodes.value > 1) {
    throw UsageError(nodes.origin + " needs NODE_RANK or RANK, but neither is set",
                     "set NODE_RANK to 0 on the first node, 1 on the next, and so on");
  }
  // With LOCAL_RANK, someone else has started this node's ranks, as Lightning does.
  const auto local_rank = vars.index("LOCAL_RANK", "");
  const int processes = local_rank ? devices.value : 1;
  if (local_rank >= processes) vars.refuse("LOCAL_RANK", "does not fit " + devices.origin);

  Launch launch;
  launch.topology = {.launcher = "manual",
                     .world_size = nodes.value * processes,
                     .local_rank = local_rank.value_or(0),
                     .local_world_size = processes,
                     .node_rank = node.value_or(0),
                     .num_nodes = nodes.value};
  launch.size_origin = launch.nodes_origin = nodes.origin;
  launch.local_origin = devices.origin;
  launch.devices = devices.value;
  launch.node_rank_stated = true;
  check_node_rank(vars, node_name, launch);
  launch.topology.rank = node.value_or(0) * processes + local_rank.value_or(0);
  return launch;
}

/// WORLD_SIZE with no rank of any kind: harmless if it is only what this host will run anyway.
void check_lone_world_size(Variables& vars, const LaunchRequest& request) {
  const int world = vars.count("WORLD_SIZE").value_or(1);
  const bool job_script = vars.has(vars.first_set({"SLURM_JOB_ID", "SLURM_JOBID", "LSB_JOBID"}));
  if (world == 1 || world == request.devices || job_script) return;
  vars.refuse("WORLD_SIZE", "is set, but neither RANK nor NODE_RANK says which process this is");
}

bool names_this_host(const std::string& address) {
  return address == "localhost" || is_loopback(address);
}

}  // namespace

std::optional<Launch> detect_manual(Variables& vars, const LaunchContext& context,
                                    const std::optional<Launch>& outer) {
  const auto world = vars.count("WORLD_SIZE");
  const bool has_rank = vars.has("RANK");
  const bool by_rank = has_rank && !in_kubeflow_pod(vars);
  const bool has_node = vars.has(vars.first_set({"NODE_RANK", "GROUP_RANK", "PET_NODE_RANK"}));
  if (outer) {
    // Job scripts export these for other programs' sake, often with the script's own rank, 0.
    const int launched = outer->topology.world_size;
    const bool task_per_node =
        launched > 1 && !vars.has("LOCAL_RANK") &&
        world == std::int64_t{launched} * context.request.devices.value_or(1);
    const bool describes_others =
        by_rank ? world && world != launched && !task_per_node : launched == 1;
    if (!describes_others) return std::nullopt;
  }
  if (!has_rank && !has_node && !(world && vars.has("LOCAL_RANK"))) {
    if (!outer) check_lone_world_size(vars, context.request);
    return std::nullopt;
  }

  Launch launch = by_rank ? launch_by_rank(vars) : launch_by_node(vars, context.request);
  if (outer && !by_rank && launch.topology.world_size == 1) return std::nullopt;
  launch.output_merged = launch.topology.world_size == 1;
  launch.topology.main_address = vars.host(vars.first_set({"MASTER_ADDR", "PET_MASTER_ADDR"}));
  launch.topology.main_port = vars.port(vars.first_set({"MASTER_PORT", "PET_MASTER_PORT"}));
  const std::string address = launch.topology.main_address.value_or("");
  const std::string port = vars.text(vars.first_set({"MASTER_PORT", "PET_MASTER_PORT"}));
  // Kubeflow may tell the first pod "localhost" and the others its name. Pods share no ports.
  const bool in_pod = in_kubeflow_pod(vars) || vars.has("KUBERNETES_SERVICE_HOST");
  if (!address.empty() || !port.empty()) {
    launch.topology.launch_id = (in_pod && !port.empty() ? "" : address) + "/" + port;
  }
  if (in_kubeflow_pod(vars) && address == "localhost" && launch.topology.rank == 0) {
    launch.topology.main_address = context.host;
  }
  launch.one_host = names_this_host(address) && !in_pod && !has_node;
  return launch;
}

}  // namespace lockstep
