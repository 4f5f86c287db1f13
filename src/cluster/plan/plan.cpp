#include "cluster/plan/plan.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>

#include "base/hash.h"
#include "base/text.h"
#include "cluster/elastic/lease.h"
#include "cluster/launchers/launch.h"
#include "cluster/launchers/supervised.h"

namespace lockstep {
namespace {

constexpr int kMostRanksOnNode = 4096;

void check_flag(const std::string& flag, std::optional<int> value, int most) {
  if (!value || (*value >= 1 && *value <= most)) return;
  throw UsageError(fmt::format("{} {} is out of range", flag, *value),
                   fmt::format("give a number from 1 to {}", most));
}

bool detection_is_off(const Environment& env, const LaunchRequest& request) {
  const auto is_none = [](const std::string& origin, const std::string& value) {
    const std::string word = to_lower(trim(value));
    if (word.empty() || word == "auto" || word == "none") return word == "none";
    throw UsageError(origin + value + " is not a choice",
                     "use auto, or none to turn detection off");
  };
  return is_none("--launcher ", request.launcher) ||
         is_none("LOCKSTEP_LAUNCHER=", variable(env, "LOCKSTEP_LAUNCHER"));
}

std::string processes(int count) {
  return fmt::format("{} process{}", count, count == 1 ? "" : "es");
}

std::string list_variables(const Launch& launch) {
  std::vector<std::string> shown{launch.size_origin};
  for (const auto& [name, value] : launch.variables) {
    const bool local_size = name.find("LOCAL") != std::string::npos && !name.ends_with("ID");
    if (name.ends_with("RANK") || local_size) shown.push_back(fmt::format("{}={}", name, value));
  }
  return join(shown, ", ");
}

/// Checks --num-nodes, and fills in the counts that follow from the others.
void settle_nodes(Launch& launch, std::optional<int> asked) {
  Topology& topology = launch.topology;
  const int size = topology.world_size;
  if (topology.local_world_size == size) topology.num_nodes = 1;
  if (asked && topology.launcher == "none" && *asked > 1) {
    throw UsageError(
        fmt::format("--num-nodes {} was given, but no launcher started this process, so there is "
                    "only 1 node",
                    *asked),
        "start it on every node with srun, mpirun or torchrun, or set MASTER_ADDR and NODE_RANK");
  }
  if (asked && topology.num_nodes && asked != topology.num_nodes) {
    throw UsageError(
        fmt::format("--num-nodes {} was given, but the {} launch has {} ({})", *asked,
                    topology.launcher, count_of(*topology.num_nodes, "node"), launch.nodes_origin),
        fmt::format("launch on {}, or leave out --num-nodes", count_of(*asked, "node")));
  }
  if (asked && !topology.num_nodes) {
    const int elsewhere = size - topology.local_world_size.value_or(1);
    const int here = topology.local_rank.value_or(0);
    const bool beyond = launch.node_rank_stated && topology.node_rank >= *asked;
    if (*asked - 1 > elsewhere || *asked > size - here || beyond ||
        (*asked == 1 && topology.local_world_size)) {
      throw UsageError(
          fmt::format("--num-nodes {} does not fit the {} of the {} launch ({})", *asked,
                      processes(size), topology.launcher, list_variables(launch)),
          fmt::format("launch on {}, or leave out --num-nodes", count_of(*asked, "node")));
    }
    topology.num_nodes = asked;
    if (topology.node_rank >= *asked) topology.node_rank.reset();  // It was a wrong estimate.
    launch.nodes_origin = fmt::format("--num-nodes {}", *asked);
  }
  if (topology.num_nodes == 1) {
    topology.node_rank = 0;
    topology.local_world_size = size;
    topology.local_rank = topology.local_rank.value_or(topology.rank);
  } else if (topology.num_nodes == size) {
    topology.local_world_size = 1;
    topology.local_rank = 0;
  }
}

/// Whether the launch is, or for all that this process can tell may be, `count` on every node.
bool has_on_every_node(const Launch& launch, int count) {
  const Topology& topology = launch.topology;
  if (launch.uneven || topology.world_size % count != 0) return false;
  const int nodes = topology.world_size / count;
  if (topology.num_nodes.value_or(nodes) != nodes) return false;
  if (topology.local_world_size) return topology.local_world_size == count;
  return topology.local_rank.value_or(0) < count && topology.node_rank.value_or(0) < nodes;
}

[[noreturn]] void refuse_devices(const Launch& launch, int devices) {
  const Topology& topology = launch.topology;
  const std::string asked = fmt::format("--devices {} asks for {} on each node, but the {} launch",
                                        devices, count_of(devices, "rank"), topology.launcher);
  if (!topology.local_world_size && !launch.uneven) {
    throw UsageError(
        fmt::format("{} has {} in all ({})", asked, processes(topology.world_size),
                    list_variables(launch)),
        fmt::format("leave out --devices; or, if each process has a node to itself, add "
                    "--num-nodes {}",
                    topology.world_size));
  }
  const char* const flag = topology.launcher == "slurm"      ? "--ntasks-per-node="
                           : topology.launcher == "openmpi"  ? "--npernode "
                           : topology.launcher == "mpich"    ? "-ppn "
                           : topology.launcher == "pals"     ? "--ppn "
                           : topology.launcher == "torchrun" ? "--nproc-per-node="
                                                             : nullptr;
  throw UsageError(
      fmt::format("{} has {} on this node ({}), of {} in all ({})", asked,
                  topology.local_world_size ? processes(*topology.local_world_size) : "some",
                  launch.local_origin, topology.world_size, launch.size_origin),
      fmt::format("launch {} on every node{}{}, or leave out --devices", processes(devices),
                  flag != nullptr ? fmt::format(" ({}{})", flag, devices) : "",
                  devices > 1 ? ", or just one, which then starts the ranks" : ""));
}

/// How many ranks this process stands for.
int ranks_per_process(const Launch& launch, std::optional<int> asked) {
  if (!asked) asked = launch.devices;
  if (!asked || has_on_every_node(launch, *asked)) return 1;
  if (launch.topology.local_world_size != 1 || !has_on_every_node(launch, 1)) {
    refuse_devices(launch, *asked);
  }
  if (*asked > kMostRanksOnNode || std::int64_t{*asked} * launch.topology.world_size > kMaxRanks) {
    throw UsageError(
        fmt::format("{} on each of {} are too many", count_of(*asked, "rank"),
                    count_of(launch.topology.world_size, "node")),
        fmt::format("use at most {} ranks a node and {} in all", kMostRanksOnNode, kMaxRanks));
  }
  return *asked;
}

void check_mpi_backend(const Launch& launch, const LaunchRequest& request, int ranks) {
  if (request.backend != "mpi") return;
  if (request.max_restarts > 0) {
    throw UsageError(fmt::format("--backend mpi cannot be used with --max-restarts {}: a process "
                                 "cannot join an MPI job again",
                                 request.max_restarts),
                     "leave out --max-restarts, or use --backend gloo");
  }
  const Topology& topology = launch.topology;
  const char* const remedy =
      "start one process for each rank with mpirun or srun, or use "
      "--backend gloo";
  if (ranks > 1) {
    throw UsageError(fmt::format("--backend mpi needs one launched process for each rank, but this "
                                 "process would have to start {} (--devices {})",
                                 count_of(ranks, "rank"), ranks),
                     remedy);
  }
  if (topology.world_size > 1 && !launch.can_run_mpi) {
    throw UsageError(
        fmt::format("--backend mpi needs an MPI launcher, but this is a {} launch ({})",
                    topology.launcher, launch.size_origin),
        remedy);
  }
}

void check_min_nodes(const Topology& topology, const LaunchRequest& request) {
  if (!request.min_nodes) return;
  const std::string flag = fmt::format("--min-nodes {}", *request.min_nodes);
  if (request.backend == "mpi" || topology.launcher == "torchrun" ||
      topology.launcher == "openmpi" || topology.launcher == "mpich") {
    throw UsageError(
        fmt::format("{} cannot be honoured, since {} ends the job when it loses a node", flag,
                    request.backend == "mpi" ? "MPI" : "this launcher"),
        "use lockstep submit, srun --no-kill or lockstep run --nnodes MIN:MAX, and no --backend "
        "mpi");
  }
  if (const int nodes = topology.num_nodes.value_or(topology.world_size);
      *request.min_nodes > nodes) {
    throw UsageError(
        fmt::format("{} was given, but the launch has {}", flag, count_of(nodes, "node")),
        "launch on more, or lower it");
  }
}

/// The place of one of the `count` ranks of a process that has its node to itself.
Topology rank_within(const Topology& process, int index, int count) {
  Topology rank = process;
  rank.rank = process.rank * count + index;
  rank.world_size = process.world_size * count;
  rank.local_rank = index;
  rank.local_world_size = count;
  rank.node_rank = process.rank;
  rank.num_nodes = process.world_size;
  return rank;
}

LaunchPlan plan_launched_process(Launch launch, const LaunchRequest& request) {
  settle_nodes(launch, request.num_nodes);
  const int ranks = ranks_per_process(launch, request.devices);
  check_mpi_backend(launch, request, ranks);
  check_min_nodes(launch.topology, request);

  Topology& process = launch.topology;
  LaunchPlan plan;
  plan.single_node = process.num_nodes ? process.num_nodes == 1 : launch.one_host;
  plan.output_merged = launch.output_merged;
  plan.node_rank_stated = launch.node_rank_stated || ranks > 1;
  plan.warnings = std::move(launch.warnings);
  plan.stable_id = std::move(launch.stable_id);
  plan.agent_port = launch.agent_port;
  plan.variables = std::move(launch.variables);
  if (plan.single_node && !process.main_address) process.main_address = "127.0.0.1";
  if (process.world_size == 1) process.launch_id = random_hex(16);

  const auto rank = [&](int index) {
    return ranks > 1 ? rank_within(process, index, ranks) : process;
  };
  plan.topology = rank(0);
  plan.min_nodes = request.min_nodes;
  if (ranks == 1 && request.max_restarts == 0 && !plan.min_nodes) return plan;
  for (int index = 0; index < ranks; ++index) {
    plan.ranks_to_start.push_back(describe_supervised_rank(plan, rank(index)));
  }
  return plan;
}

}  // namespace

LaunchPlan plan_launch(const Environment& env, const std::string& host, LaunchRequest request) {
  if (const auto least = parse_int(variable(env, "LOCKSTEP_MIN_NODES"));
      least && !request.min_nodes) {
    request.min_nodes = static_cast<int>(std::clamp<std::int64_t>(*least, 1, kMaxRanks));
  }
  // A job that may shrink has whatever nodes it has.
  if (request.min_nodes && env.contains("SLURM_JOB_ID")) request.num_nodes.reset();
  if (env.contains(kLeaseVariable)) request.min_nodes = request.num_nodes = std::nullopt;
  check_flag("--devices", request.devices, kMostRanksOnNode);
  check_flag("--num-nodes", request.num_nodes, kMaxRanks);
  const LaunchContext context{host, request};
  const bool off = detection_is_off(env, request);
  auto job = off ? std::nullopt : detect_job(env, context);

  auto plan = read_supervised_rank(env);
  if (!plan) {
    plan = plan_launched_process(off ? lone_launch() : detect_launch(env, context), request);
  }
  if (plan->topology.launcher == "slurm") {
    Variables vars(env);
    if (!plan->single_node) plan->hosts = slurm_step_hosts(vars);
    if (job) job->step_id = vars.text(vars.first_set({"SLURM_STEP_ID", "SLURM_STEPID"}));
  }
  plan->job = std::move(job);
  return std::move(*plan);
}

}  // namespace lockstep
