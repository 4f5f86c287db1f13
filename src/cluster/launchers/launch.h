#pragma once
#include <optional>
#include <string>
#include <vector>

#include "cluster/launchers/variables.h"
#include "cluster/plan/plan.h"

namespace lockstep {

/// What a launcher did, before the user's request is laid over it.
struct Launch {
  Topology topology;  ///< Of the launched processes, each of which may yet start several ranks.
  /// Where world_size, local_world_size and num_nodes came from.
  std::string size_origin, local_origin, nodes_origin;
  std::optional<int> devices;  ///< Ranks a node, where variables ask one process to start them.
  bool uneven = false;         ///< Nodes are known to have different numbers of processes.
  bool one_host = false;       ///< Known, even if num_nodes is not.
  bool node_rank_stated = false;
  bool output_merged = true;
  bool can_run_mpi = false;  ///< MPI_Init would join these processes.
  std::optional<int> agent_port;
  std::string stable_id;
  std::vector<std::string> warnings;
  Environment variables;  ///< Those that all this was read from.
};

/// What a detector may know besides the variables.
struct LaunchContext {
  const std::string& host;
  const LaunchRequest& request;
};

/// A process that no launcher started.
[[nodiscard]] Launch lone_launch();

/// The innermost launcher's launch, or that of a lone process. Throws UsageError.
[[nodiscard]] Launch detect_launch(const Environment& env, const LaunchContext& context);

/// The batch job around this process, without its step. Throws UsageError.
[[nodiscard]] std::optional<SchedulerJob> detect_job(const Environment& env,
                                                     const LaunchContext& context);

// One file each. A detector returns nothing if its launcher did not start this process, and throws
// UsageError if the launcher's variables make no sense.
std::optional<Launch> detect_site_launcher(const Environment& env, const std::string& host);
std::optional<Launch> detect_torchrun(Variables& vars, const LaunchContext& context);
std::optional<Launch> detect_horovod(Variables& vars, const LaunchContext& context);
std::optional<Launch> detect_jsrun(Variables& vars, const LaunchContext& context);
std::optional<Launch> detect_openmpi(Variables& vars, const LaunchContext& context);
std::optional<Launch> detect_pals(Variables& vars, const LaunchContext& context);
std::optional<Launch> detect_mpich(Variables& vars, const LaunchContext& context);
std::optional<Launch> detect_srun(Variables& vars, const LaunchContext& context);
/// `outer` is the launch that the other detectors found, whose job script may merely have exported
/// some of these variables.
std::optional<Launch> detect_manual(Variables& vars, const LaunchContext& context,
                                    const std::optional<Launch>& outer);
std::optional<Launch> detect_sagemaker(Variables& vars);

/// For a process in which no detector found a launch: throws UsageError if it plainly has peers,
/// each of which would otherwise train alone.
void refuse_unknown_launch(const Variables& vars, const Environment& env,
                           const std::optional<Starter>& starter);
bool is_started_by_pals(const Variables& vars);

std::optional<SchedulerJob> detect_slurm_job(Variables& vars, const LaunchContext& context);
std::optional<SchedulerJob> detect_lsf_job(Variables& vars);
std::optional<SchedulerJob> detect_azureml_job(Variables& vars);

/// "JOB.RESTARTS": differs between jobs and between a job's requeues. Empty outside Slurm.
std::string slurm_job_attempt(Variables& vars);
/// For a process that no launcher started: a warning if Slurm holds more for it than it can use.
std::optional<std::string> warn_of_missing_srun(Variables& vars);

/// The hosts of the job, in order; empty outside one.
std::vector<std::string> slurm_job_hosts(Variables& vars);
std::vector<std::string> lsf_job_hosts(Variables& vars);
std::vector<std::string> sagemaker_hosts(Variables& vars);
std::optional<std::string> azureml_main_address(Variables& vars);

/// The hosts of the srun step, each once.
std::vector<std::string> slurm_step_hosts(Variables& vars);
/// This node's position among them, and in the step's counts of tasks.
std::optional<int> slurm_node_index(Variables& vars);

// Shared by the detectors.

/// The variables in which a launcher gives each process its place.
struct RankVariables {
  std::string rank, size, local_rank, local_size;
};

/// Requires the first two, and checks all four against each other.
Launch read_ranks(Variables& vars, const std::string& launcher, const RankVariables& names);

/// Sets num_nodes, from the variable `name`, and checks it against the numbers of processes.
void set_num_nodes(Launch& launch, Variables& vars, const std::string& name, int nodes);

/// Sets node_rank, if it is unset: to this host's position in `hosts`, else to what it would be if
/// every node had a block of as many ranks as this one, where the numbers allow that.
void estimate_node_rank(Topology& topology, const std::vector<std::string>& hosts,
                        const std::string& host);

/// MPI launchers publish neither rank 0's host nor the node's index: takes them from the scheduler.
void place_mpi_launch(Launch& launch, Variables& vars, const std::string& host);

/// Without those that came before.
std::vector<std::string> distinct_hosts(std::vector<std::string> hosts);

/// `text`, changed if need be into a short file name that no other text gives.
std::string safe_in_file_name(const std::string& text);

}  // namespace lockstep
