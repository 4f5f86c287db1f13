#include "cluster/launchers/launch.h"

#include <lockstep/error.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "base/hash.h"

namespace lockstep {
namespace {

std::string short_name(const std::string& host) { return host.substr(0, host.find('.')); }

}  // namespace

Launch lone_launch() {
  Launch launch;
  launch.topology = {.local_rank = 0, .local_world_size = 1, .node_rank = 0, .num_nodes = 1};
  return launch;
}

Launch read_ranks(Variables& vars, const std::string& launcher, const RankVariables& names) {
  const auto size = vars.count(names.size);
  const auto rank = vars.index(names.rank, names.size);
  if (!size && !rank) vars.refuse(names.rank, "is unset, and so is " + names.size);
  if (!size) vars.refuse(names.rank, "is set, but " + names.size + " is not");
  if (!rank) vars.refuse(names.size, "is set, but " + names.rank + " is not");

  Launch launch;
  Topology& topology = launch.topology;
  topology = {.launcher = launcher, .rank = *rank, .world_size = *size};
  topology.local_world_size = vars.count(names.local_size);
  topology.local_rank =
      vars.index(names.local_rank, topology.local_world_size ? names.local_size : names.size);
  if (topology.local_world_size > *size) {
    vars.refuse(names.local_size, "is more than " + vars.show(names.size));
  }
  launch.size_origin = vars.show(names.size);
  launch.local_origin = vars.show(topology.local_world_size ? names.local_size : names.size);
  if (*size == 1) topology.local_world_size = 1;
  if (topology.local_world_size == 1) topology.local_rank = 0;
  if (topology.local_world_size == *size) {
    topology.num_nodes = 1;
    topology.node_rank = 0;
    launch.nodes_origin = launch.size_origin;
    if (vars.has(names.local_size)) launch.nodes_origin += ", " + launch.local_origin;
  }
  return launch;
}

void set_num_nodes(Launch& launch, Variables& vars, const std::string& name, int nodes) {
  Topology& topology = launch.topology;
  const int elsewhere = topology.world_size - topology.local_world_size.value_or(1);
  if (nodes - 1 > elsewhere) {
    vars.refuse(
        name, "gives more nodes than there are processes for: " + launch.size_origin +
                  (topology.local_world_size ? ", and " + launch.local_origin + " are here" : ""));
  }
  if (nodes == 1 && topology.local_world_size && elsewhere > 0) {
    vars.refuse(name, "gives one node, but " + launch.local_origin + " and " + launch.size_origin +
                          " differ");
  }
  topology.num_nodes = nodes;
  launch.nodes_origin = vars.show(name);
  if (topology.local_world_size) {
    launch.uneven |= std::int64_t{nodes} * *topology.local_world_size != topology.world_size;
  }
}

void estimate_node_rank(Topology& topology, const std::vector<std::string>& hosts,
                        const std::string& host) {
  if (topology.node_rank) return;
  auto found = std::ranges::find(hosts, host);
  if (found == hosts.end()) found = std::ranges::find(hosts, short_name(host), short_name);
  if (found != hosts.end()) {
    topology.node_rank = static_cast<int>(found - hosts.begin());
    return;
  }
  if (!topology.local_rank || !topology.local_world_size) return;
  const int block = *topology.local_world_size;
  const int nodes = topology.world_size / block;
  if (topology.world_size % block == 0 && topology.rank % block == *topology.local_rank &&
      topology.num_nodes.value_or(nodes) == nodes) {
    topology.node_rank = topology.rank / block;
  }
}

void place_mpi_launch(Launch& launch, Variables& vars, const std::string& host) {
  Topology& topology = launch.topology;
  launch.can_run_mpi = true;
  // Never the step's list: that step carries mpirun's daemons, and leaves out mpirun's own node.
  std::vector<std::string> hosts = slurm_job_hosts(vars);
  if (hosts.empty()) hosts = lsf_job_hosts(vars);
  if (hosts.empty()) hosts = sagemaker_hosts(vars);
  // A launch on a part of the allocation need not start at its first node.
  if (topology.num_nodes && *topology.num_nodes != std::ssize(hosts)) hosts.clear();
  estimate_node_rank(topology, hosts, host);
  if (hosts.empty()) {
    topology.main_address = azureml_main_address(vars);
    return;
  }
  topology.main_address = hosts.front();
  if (topology.rank == 0 && topology.node_rank > 0 && !vars.has("MASTER_ADDR")) {
    throw UsageError("rank 0 was started on " + host +
                         ", but the other ranks will look for it on " + hosts.front() +
                         ", the job's first node",
                     "pass MASTER_ADDR=" + host + " to every rank (mpirun -x, or mpiexec -genv)");
  }
}

std::vector<std::string> distinct_hosts(std::vector<std::string> hosts) {
  std::set<std::string> seen;
  std::erase_if(hosts, [&](const std::string& host) { return !seen.insert(host).second; });
  return hosts;
}

std::string safe_in_file_name(const std::string& text) {
  constexpr std::size_t kLongest = 100;
  std::string safe = text.substr(0, kLongest);
  for (char& letter : safe) {
    if (std::isalnum(static_cast<unsigned char>(letter)) == 0 && letter != '-') letter = '_';
  }
  return safe == text ? safe : safe + "-" + sha256_hex(text).substr(0, 12);
}

}  // namespace lockstep
