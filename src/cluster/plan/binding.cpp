#include "cluster/plan/binding.h"

#include <sched.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <numeric>

#include "base/text.h"
#include "cluster/launchers/variables.h"
#include "cluster/plan/cpus.h"

namespace lockstep {
namespace {

using CpuMask = std::array<cpu_set_t, kMaxCpus / CPU_SETSIZE>;

/// The kernel cuts the request down to the cpuset.
void allow_all_cpus() {
  CpuMask mask{};
  std::memset(mask.data(), 0xff, sizeof mask);
  ::sched_setaffinity(0, sizeof mask, mask.data());  // If refused, the caller sees no change.
}

}  // namespace

int online_cpus() { return std::max(1, static_cast<int>(::sysconf(_SC_NPROCESSORS_ONLN))); }

std::vector<int> read_affinity() {
  CpuMask mask{};
  std::vector<int> cpus;
  if (::sched_getaffinity(0, sizeof mask, mask.data()) != 0) {
    cpus.resize(static_cast<std::size_t>(online_cpus()));
    std::iota(cpus.begin(), cpus.end(), 0);
    return cpus;
  }
  for (int cpu = 0; cpu < kMaxCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

bool bound_by_default(const Environment& env, int cpus) {
  Variables vars(env);
  if (!vars.has("OMPI_COMM_WORLD_SIZE") || vars.has("JSM_NAMESPACE_SIZE")) return false;
  for (const char* request :
       {"OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_hwloc_base_cpu_set",
        "OMPI_MCA_hwloc_base_cpu_list", "OMPI_MCA_hwloc_base_bind_to_core",
        "OMPI_MCA_hwloc_base_bind_to_socket", "OMPI_MCA_rmaps_base_cpus_per_proc",
        "OMPI_MCA_rmaps_base_cpus_per_rank", "OMPI_MCA_rmaps_rank_file_path",
        "OMPI_MCA_orte_rankfile", "PRTE_MCA_hwloc_default_binding_policy",
        "PRTE_MCA_hwloc_default_cpu_list"}) {
    if (vars.has(request)) return false;
  }
  const std::string mapping = vars.text(vars.first_set(
      {"OMPI_MCA_rmaps_base_mapping_policy", "PRTE_MCA_rmaps_default_mapping_policy"}));
  if (to_lower(mapping).find("pe=") != std::string::npos) return false;
  if (vars.has("OMPI_MCA_orte_launch")) return vars.has("OMPI_MCA_orte_bound_at_launch");
  // Open MPI 5 does not say whether it was asked. One core, with its two threads, is its default.
  return cpus <= 2;
}

std::optional<std::string> widen_affinity_for_ranks(const Environment& env, int ranks) {
  const auto before = std::ssize(read_affinity());
  const bool alone = variable(env, "OMPI_COMM_WORLD_LOCAL_SIZE") == "1";
  if (ranks > 1 && (alone || before < ranks) && bound_by_default(env, static_cast<int>(before))) {
    allow_all_cpus();
  }
  const CpuGrant now{.affinity = read_affinity()};
  const auto after = std::ssize(now.affinity);
  if (after > before) {
    return "mpirun bound this process to " + count_of(before, "CPU") + " by default; its " +
           count_of(ranks, "rank") + " will use CPUs " + encode_affinity(now) +
           " instead (pass --bind-to to mpirun to choose)";
  }
  if (after >= ranks || after >= online_cpus()) return std::nullopt;
  return count_of(ranks, "rank") + " will share " + count_of(after, "CPU") +
         ", since this process is bound to " + encode_affinity(now) +
         "; give it more (mpirun --bind-to none, srun --cpus-per-task, taskset)";
}

}  // namespace lockstep
