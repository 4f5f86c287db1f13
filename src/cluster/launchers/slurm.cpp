#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "cluster/launchers/host_list.h"
#include "cluster/launchers/launch.h"

namespace lockstep {
namespace {

constexpr std::int64_t kLargestId = 0xffffffff;
constexpr std::int64_t kLastOrdinaryStep = 0xfffffff0;
constexpr std::int64_t kInteractiveStep = 0xfffffffa;

/// Newer releases print the special ids as negative numbers.
std::optional<std::int64_t> read_step_id(Variables& vars) {
  const auto id = vars.integer(vars.first_set({"SLURM_STEP_ID", "SLURM_STEPID"}), -16, kLargestId);
  if (!id) return std::nullopt;
  return *id & kLargestId;
}

std::optional<std::string> read_id(Variables& vars, const std::string& name) {
  const auto id = vars.integer(name, 0, INT64_MAX);
  if (!id) return std::nullopt;
  return std::to_string(*id);
}

std::string job_id_name(const Variables& vars) {
  return vars.first_set({"SLURM_JOB_ID", "SLURM_JOBID"});
}

/// A shell from `srun --pty` is a step, but what is typed into it runs only once.
bool in_interactive_shell(Variables& vars, const LaunchContext& context) {
  if (read_step_id(vars) == kInteractiveStep) return true;
  if (!vars.has("SLURM_PTY_PORT")) return false;
  // Steps that are started from such a shell may inherit its variable.
  const auto& starter = context.request.starter;
  const bool seen =
      starter && variable(starter->handed, "SLURM_PTY_PORT") == vars.text("SLURM_PTY_PORT");
  return !seen || starter->interactive;
}

/// A batch script has SLURM_PROCID and SLURM_NTASKS too, though it runs only once.
bool in_step(Variables& vars, const LaunchContext& context) {
  const auto id = read_step_id(vars);
  if (id > kLastOrdinaryStep || in_interactive_shell(vars, context)) return false;
  return vars.has("SLURM_STEP_NUM_TASKS") ||
         (vars.has("SLURM_PROCID") && (id || vars.has("SLURM_STEP_NODELIST")));
}

std::string step_hosts_name(const Variables& vars) {
  return vars.first_set({"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST"});
}

/// The list of hosts then names one for each task.
bool has_arbitrary_layout(Variables& vars) {
  return vars.text("SLURM_DISTRIBUTION").starts_with("arbitrary");
}

/// Rank 0 is usually on the first host, but not if tasks are numbered in the order of the network's
/// topology, or across the parts of a heterogeneous step. A task knows only about its own node.
std::string likeliest_main_host(Variables& vars, const Topology& topology,
                                const std::vector<std::string>& hosts) {
  if (!topology.node_rank) return hosts.front();
  const auto own = static_cast<std::size_t>(*topology.node_rank);
  const auto tasks_here = split(vars.text("SLURM_GTIDS"), ',');
  if (topology.rank == 0 || std::ranges::count(tasks_here, "0") > 0) return hosts[own];
  const bool is_elsewhere = !tasks_here.empty() || topology.local_rank == 0;
  return hosts[is_elsewhere && own == 0 && hosts.size() > 1 ? 1 : 0];
}

void read_nodes(Launch& launch, Variables& vars) {
  Topology& topology = launch.topology;
  const auto list_name = step_hosts_name(vars);
  const auto hosts = read_host_list(vars, list_name);
  const auto count_name = vars.first_set({"SLURM_STEP_NUM_NODES", "SLURM_NNODES"});
  const bool lists_nodes = !has_arbitrary_layout(vars) && !hosts.empty();
  if (lists_nodes) {
    if (vars.count("SLURM_STEP_NUM_NODES").value_or(std::ssize(hosts)) != std::ssize(hosts)) {
      vars.refuse(list_name, "names " + count_of(std::ssize(hosts), "node") + ", but " +
                                 vars.show("SLURM_STEP_NUM_NODES"));
    }
    set_num_nodes(launch, vars, list_name, static_cast<int>(hosts.size()));
  } else if (const auto nodes = vars.count(count_name)) {
    set_num_nodes(launch, vars, count_name, *nodes);
  }
  if (const auto node = slurm_node_index(vars)) {
    if (topology.num_nodes && *node >= *topology.num_nodes) {
      vars.refuse("SLURM_NODEID", "is not one of the nodes of " + launch.nodes_origin);
    }
    topology.node_rank = node;
    launch.node_rank_stated = true;
  }
  if (lists_nodes) topology.main_address = likeliest_main_host(vars, topology, hosts);
}

void read_tasks_per_node(Launch& launch, Variables& vars) {
  Topology& topology = launch.topology;
  const auto name = vars.first_set({"SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE"});
  const auto counts = read_counts_per_node(vars, name);
  if (counts.empty()) return;
  const auto total = std::accumulate(counts.begin(), counts.end(), std::int64_t{0});
  if (total != topology.world_size) {
    vars.refuse(name, "adds up to " + count_of(total, "task") + ", but " + launch.size_origin);
  }
  if (topology.num_nodes.value_or(std::ssize(counts)) != std::ssize(counts)) {
    vars.refuse(
        name, "is for " + count_of(std::ssize(counts), "node") + ", unlike " + launch.nodes_origin);
  }
  if (!topology.num_nodes) set_num_nodes(launch, vars, name, static_cast<int>(counts.size()));
  launch.uneven = std::ranges::min(counts) != std::ranges::max(counts);
  launch.local_origin = vars.show(name);
  if (launch.uneven && !topology.node_rank) return;

  const auto node = static_cast<std::size_t>(topology.node_rank.value_or(0));
  if (node >= counts.size() || counts[node] == 0) {
    vars.refuse(name, "has no task for " + vars.show("SLURM_NODEID"));
  }
  topology.local_world_size = counts[node];
  if (topology.local_rank >= counts[node]) {
    vars.refuse("SLURM_LOCALID", "must be below this node's count in " + vars.show(name));
  }
}

}  // namespace

std::optional<Launch> detect_srun(Variables& vars, const LaunchContext& context) {
  if (!in_step(vars, context)) return std::nullopt;
  const auto size_name = vars.first_set({"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", "SLURM_NPROCS"});
  Launch launch = read_ranks(vars, "slurm", {"SLURM_PROCID", size_name, "SLURM_LOCALID", ""});
  read_nodes(launch, vars);
  read_tasks_per_node(launch, vars);
  launch.can_run_mpi = true;
  if (const std::string job = slurm_job_attempt(vars); !job.empty()) {
    launch.topology.launch_id = job + "/" + std::to_string(read_step_id(vars).value_or(0));
  }
  return launch;
}

std::optional<SchedulerJob> detect_slurm_job(Variables& vars, const LaunchContext& context) {
  const auto id = read_id(vars, job_id_name(vars));
  if (!id) return std::nullopt;
  SchedulerJob job{.scheduler = "slurm", .id = *id};
  // One element's own id is also the array's, and requeueing that would requeue them all.
  const auto array = read_id(vars, "SLURM_ARRAY_JOB_ID");
  const auto element = read_id(vars, "SLURM_ARRAY_TASK_ID");
  if (array && element) job.id = *array + "_" + *element;
  if (!in_interactive_shell(vars, context)) job.requeue_id = job.id;

  constexpr std::int64_t kLatestTime = 9'000'000'000;  // What the system clock can hold.
  const auto end = vars.integer("SLURM_JOB_END_TIME", 0, INT64_MAX).value_or(0);
  if (end > 0 && end < kLatestTime) job.deadline = std::chrono::system_clock::from_time_t(end);
  return job;
}

std::string slurm_job_attempt(Variables& vars) {
  const auto id = read_id(vars, job_id_name(vars));
  return id ? *id + "." + read_id(vars, "SLURM_RESTART_COUNT").value_or("0") : "";
}

std::vector<std::string> slurm_job_hosts(Variables& vars) {
  return read_host_list(vars, vars.first_set({"SLURM_JOB_NODELIST", "SLURM_NODELIST"}));
}

std::vector<std::string> slurm_step_hosts(Variables& vars) {
  return distinct_hosts(read_host_list(vars, step_hosts_name(vars)));
}

std::optional<int> slurm_node_index(Variables& vars) {
  const auto stated = vars.index("SLURM_NODEID", "");
  if (!vars.has("SLURMD_NODENAME") || has_arbitrary_layout(vars)) return stated;
  // A heterogeneous step sorts its hosts and their counts by name, but not SLURM_NODEID.
  const auto hosts = read_host_list(vars, step_hosts_name(vars));
  const std::string own = vars.text("SLURMD_NODENAME");
  if (std::ranges::count(hosts, own) != 1) return stated;
  return static_cast<int>(std::ranges::find(hosts, own) - hosts.begin());
}

std::optional<std::string> warn_of_missing_srun(Variables& vars) {
  const auto tasks = vars.first_set({"SLURM_NTASKS", "SLURM_NPROCS"});
  const auto nodes = vars.first_set({"SLURM_JOB_NUM_NODES", "SLURM_NNODES"});
  const auto list = vars.first_set({"SLURM_JOB_NODELIST", "SLURM_NODELIST"});
  const bool many_tasks = vars.count(tasks) > 1;
  const bool many_nodes = vars.count(nodes) > 1;
  const bool many_hosts = slurm_job_hosts(vars).size() > 1;
  if (!many_tasks && !many_nodes && !many_hosts) return std::nullopt;
  return "this Slurm allocation has " +
         vars.show(many_tasks   ? tasks
                   : many_nodes ? nodes
                                : list) +
         ", but the program was started once, so it runs on this host alone; to use all of the "
         "allocation, put srun before the command";
}

}  // namespace lockstep
