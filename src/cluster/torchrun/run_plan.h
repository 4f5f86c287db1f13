#pragma once
#include <optional>
#include <string>
#include <vector>

#include "cluster/supervisor/attempt.h"
#include "cluster/torchrun/meeting_plan.h"
#include "cluster/torchrun/run_flags.h"

namespace lockstep {

/// What `lockstep run` does on this node.
struct RunPlan {
  struct RankOutput {
    int to_file = 0;  ///< 1 for standard output, plus 2 for standard error.
    int hidden = 0;   ///< Likewise.
  };
  MeetingPlan meeting;
  std::vector<RankOutput> ranks;  ///< One for each local rank.
  std::optional<Path> log_directory;
  RankPolicy policy;
  int max_restarts = 0;
  std::string role = "default";
  std::string line_prefix = "[rank ${rank}] ";
  Command command;
};

struct Hardware {
  int cpus = 1;
  int gpus = 0;
};

/// Checks every flag and finds the program. `srun` is this task's place, if srun started it.
/// Throws UsageError.
[[nodiscard]] RunPlan plan_run(const RunFlags& flags, const Environment& env,
                               const std::optional<Topology>& srun, const Hardware& hardware);

/// This node's part in one attempt.
struct NodePlace {
  int node_rank = 0;
  int first_rank = 0;
  int world_size = 1;
  std::optional<int> nodes{};  ///< Unset: as planned.
  std::string master_address;
  int master_port = 0;
  std::string run_id;
  std::string job_token;  ///< For the ranks, unless the user has given one.
};

/// Each local rank's command, with torchrun's variables. `logs` is this attempt's directory, or
/// empty.
[[nodiscard]] std::vector<RankCommand> rank_commands(const RunPlan& plan, const NodePlace& place,
                                                     int attempt, const Path& logs);

}  // namespace lockstep
