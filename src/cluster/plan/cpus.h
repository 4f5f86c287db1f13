#pragma once
#include <optional>
#include <string>
#include <vector>

#include "base/os/environment.h"
#include "base/os/files.h"

namespace lockstep {

/// A number of CPUs that someone granted, and how to say so.
struct CpuLimit {
  int cpus = 1;
  std::string origin;  ///< As "SLURM_CPUS_PER_TASK=4".
};

/// The CPUs that this process may really use.
struct CpuGrant {
  std::vector<int> affinity;        ///< Ascending CPU numbers.
  std::optional<CpuLimit> quota{};  ///< The tightest cgroup quota, rounded down; at least 1.
  std::optional<CpuLimit> slurm{};  ///< Slurm's grant to all ranks of this node.
  int online = 0;                   ///< The host's CPUs, granted or not; 0 if unknown.
};

/// Asks the kernel for the affinity, and reads the cgroup files under `root`, which tests point at
/// a fixture. What cannot be read is no limit.
[[nodiscard]] CpuGrant read_cpu_grant(const Environment& env, const Path& root = "/");

/// The affinity as the kernel writes it: "0-3,8".
[[nodiscard]] std::string encode_affinity(const CpuGrant& grant);

struct CpuBudget {
  int threads = 1;  ///< Compute threads for this rank.
  int cpus = 1;     ///< This rank's share of the CPUs, for compute and loading alike; at least 1.
  std::string reason;  ///< Why that many threads, as "4 CPUs (affinity 0-3) shared by 2 ranks".
  std::vector<std::string> warnings;
};

/// How a rank's affinity overlaps with the others' on its node.
struct CpuSharing {
  double cpus = 0;       ///< Its share, where each CPU is split evenly among those who may use it.
  int most_sharing = 1;  ///< The most ranks that may use any one of its CPUs.
  int alike = 1;         ///< Ranks with the very same affinity, this one included.
  int ranks = 1;         ///< On the node.
  int cpus_in_use = 0;   ///< By any rank of the node.
};

/// One for each of the encoded affinities of a node's ranks. A pure function.
[[nodiscard]] std::vector<CpuSharing> share_cpus(
    const std::vector<std::string>& affinities_on_node);

/// Splits the least of the grants among the ranks that share it. `threads_flag`, and else
/// OMP_NUM_THREADS, decides `threads`. A pure function.
[[nodiscard]] CpuBudget budget_cpus(const CpuGrant& mine, const CpuSharing& sharing,
                                    std::optional<int> threads_flag, const Environment& env);
/// The same, from the encoded affinity of every rank of this node, this one included.
[[nodiscard]] CpuBudget budget_cpus(const CpuGrant& mine,
                                    const std::vector<std::string>& affinities_on_node,
                                    std::optional<int> threads_flag, const Environment& env);

/// For a supervisor, before it starts `ranks` ranks. If Open MPI bound it unasked to a part of
/// the node, lifts the calling thread's binding, which the ranks would inherit. Returns a note
/// to show if it did, or if a binding leaves the ranks fewer CPUs than their number.
std::optional<std::string> widen_affinity_for_ranks(const Environment& env, int ranks);

}  // namespace lockstep
