#include <lockstep/error.h>

#include <algorithm>
#include <cstring>

#include "base/os/files.h"
#include "base/text.h"
#include "cluster/launchers/launch.h"

// HPE Cray's PALS: `mpiexec` and `aprun` on Aurora, Polaris, Derecho and their like. In its PMIx
// mode no variable gives the number of ranks.
namespace lockstep {
namespace {

/// The start of the file that PALS_APINFO names, which is the same in its versions 1 to 5.
struct ApinfoHeader {
  struct Table {
    std::size_t entry_bytes;
    std::size_t offset;
    int count;
  };
  int version;
  std::size_t total_bytes;
  Table profiles, commands, ranks, nodes;
};

/// What PALS says of a launch, where it does.
struct PalsLayout {
  int ranks = 0;
  std::vector<std::string> hosts;
  std::string origin;
};

/// A container may be given the variable but not the file.
std::string read_named_file(Variables& vars, const std::string& name) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(vars.text(name), ignored)) return "";
  return read_file(vars.text(name), 256U << 20U);
}

std::optional<PalsLayout> layout_from_apinfo(Variables& vars) {
  const std::string bytes = read_named_file(vars, "PALS_APINFO");
  ApinfoHeader header{};
  if (bytes.size() < sizeof header) return std::nullopt;
  std::memcpy(&header, bytes.data(), sizeof header);
  const ApinfoHeader::Table& nodes = header.nodes;
  if (header.version < 1 || header.version > 5 || header.ranks.count < 1 ||
      header.ranks.count > kMaxRanks || nodes.count < 1 || nodes.offset > bytes.size() ||
      nodes.entry_bytes <= sizeof(int) ||
      nodes.entry_bytes > (bytes.size() - nodes.offset) / static_cast<std::size_t>(nodes.count)) {
    return std::nullopt;
  }
  PalsLayout layout{header.ranks.count, {}, vars.show("PALS_APINFO")};
  std::size_t at = nodes.offset;
  for (int node = 0; node < nodes.count; ++node, at += nodes.entry_bytes) {
    // A node's number comes before its name.
    const std::string name = bytes.substr(at + sizeof(int), nodes.entry_bytes - sizeof(int));
    layout.hosts.push_back(name.substr(0, name.find('\0')));
  }
  return layout;
}

/// Takes the launch to fill the job's nodes evenly. If it does not, the rendezvous says who is
/// missing.
std::optional<PalsLayout> layout_from_job(Variables& vars, std::optional<int> asked_nodes) {
  PalsLayout layout{.hosts = distinct_hosts(split(read_named_file(vars, "PBS_NODEFILE"), '\n'))};
  std::erase(layout.hosts, "");
  for (const char* const name : {"PMI_SIZE", "PALS_WORLD_SIZE"}) {
    if (!vars.has(name)) continue;
    layout.ranks = vars.count(name).value_or(1);
    layout.origin = vars.show(name);
    return layout;
  }
  const auto here = vars.count("PALS_LOCAL_SIZE");
  const std::int64_t nodes = asked_nodes ? *asked_nodes : std::ssize(layout.hosts);
  // A script that gives the ranks by hand knows better than this guess.
  if (!here || nodes == 0 || nodes * *here > kMaxRanks || vars.has("RANK")) return std::nullopt;
  layout.ranks = static_cast<int>(nodes) * *here;
  layout.origin = vars.show("PALS_LOCAL_SIZE") + " on each of " + count_of(nodes, "node");
  return layout;
}

}  // namespace

bool is_started_by_pals(const Variables& vars) {
  // srun sets these variables too, for Cray's MPI; and MPICH's own mpiexec may run inside PALS.
  return vars.has("PALS_RANKID") && !vars.has("SLURM_STEP_NUM_TASKS") &&
         !(vars.has("MPI_LOCALNRANKS") && vars.has("PMI_RANK"));
}

std::optional<Launch> detect_pals(Variables& vars, const LaunchContext& context) {
  if (!is_started_by_pals(vars)) return std::nullopt;
  auto layout = layout_from_apinfo(vars);
  const bool is_exact = layout.has_value();
  if (!is_exact) layout = layout_from_job(vars, context.request.num_nodes);
  if (!layout) return std::nullopt;

  // The counts are checked as if PALS had set variables for them.
  const std::string size_name = "the number of ranks (" + layout->origin + ")";
  const std::string nodes_name = "the number of nodes (" + layout->origin + ")";
  Environment stated{{size_name, std::to_string(layout->ranks)},
                     {nodes_name, std::to_string(layout->hosts.size())}};
  for (const char* const name : {"PALS_RANKID", "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"}) {
    stated[name] = vars.text(name);
  }
  Variables counts(stated);
  Launch launch = read_ranks(counts, "pals",
                             {"PALS_RANKID", size_name, "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"});
  Topology& topology = launch.topology;
  if (is_exact) set_num_nodes(launch, counts, nodes_name, static_cast<int>(layout->hosts.size()));
  if (const auto node = vars.index("PALS_NODEID", ""); node && topology.num_nodes != 1) {
    topology.node_rank = node;
    launch.node_rank_stated = true;
  }
  if (!layout->hosts.empty() && topology.num_nodes != 1) topology.main_address = layout->hosts[0];
  topology.launch_id = vars.text("PALS_APID");
  launch.can_run_mpi = true;
  return launch;
}

}  // namespace lockstep
