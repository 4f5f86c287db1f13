#pragma once
#include <lockstep/launcher.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "base/os/environment.h"
#include "cluster/plan/starter.h"

namespace lockstep {

/// What the batch scheduler says, whichever launcher runs inside its job.
struct SchedulerJob {
  std::string scheduler;   ///< "slurm", "lsf", "azureml", ...
  std::string id;          ///< The same across requeues, and safe in a file name.
  std::string requeue_id;  ///< For `scontrol requeue`; empty where the job cannot be requeued.
  std::string step_id;  ///< Set only when this process is a task of an srun step that gives ranks.
  std::optional<std::chrono::system_clock::time_point> deadline;
};

struct LaunchRequest {
  std::optional<int> devices;
  std::optional<int> num_nodes;
  std::string launcher = "auto";
  std::string backend = "auto";
  int max_restarts = 0;
  std::optional<int> min_nodes{};
  std::optional<Starter> starter = find_starter();  ///< This process's, unless a test gives one.
};

/// What this process must do to become, or to start, its part of the job.
struct LaunchPlan {
  /// If `ranks_to_start` is empty, this process is the rank described here. Otherwise this is the
  /// first of the ranks that it must start.
  Topology topology;
  /// For each rank to start, the variables to add to its environment. Planning again in that
  /// environment gives that rank's topology and nothing to start.
  std::vector<Environment> ranks_to_start;
  std::optional<int> min_nodes;   ///< Set if those ranks are to go on without lost nodes.
  bool supervised = false;        ///< A lockstep supervisor started this process.
  bool single_node = true;        ///< All ranks are known to be on this host.
  bool output_merged = true;      ///< The launcher shows all ranks' output in one stream.
  bool node_rank_stated = false;  ///< node_rank was given outright, not worked out from counts.
  std::optional<SchedulerJob> job;
  /// Under srun, the step's hosts in Slurm's order. Rank 0 may be on any of them, and the
  /// topology's main address is only the likeliest.
  std::vector<std::string> hosts;
  std::vector<std::string> warnings;  ///< Each to be shown once, by the launched process.
  /// Safe in a file name, the same across the launcher's restarts of this launch and different for
  /// any other launch. Empty where the launcher gives nothing of the kind.
  std::string stable_id;
  std::optional<int> agent_port;  ///< MASTER_PORT, where the launcher itself listens on it.
  Environment variables;          ///< Those that the topology was read from.
};

/// A pure function, but for the random launch id of a launch of one process. Throws UsageError,
/// naming the values and where each came from, when the request and the launch disagree.
[[nodiscard]] LaunchPlan plan_launch(const Environment& env, const std::string& host,
                                     LaunchRequest request);

/// The variables through which a supervisor tells a rank its place. A rank unsets them once it has
/// its plan, so that a lockstep program that it starts does not take itself for that rank.
[[nodiscard]] std::vector<std::string> supervised_variable_names();

/// The variables by which a launch that lockstep cannot join is recognised, and refused.
[[nodiscard]] std::vector<std::string> unknown_launcher_variables();

}  // namespace lockstep
