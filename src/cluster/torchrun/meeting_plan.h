#pragma once
#include <lockstep/launcher.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "cluster/torchrun/run_flags.h"

namespace lockstep {

inline constexpr int kMaxNodes = 65536;
inline constexpr int kMaxRanksPerNode = 4096;

/// How the nodes of a `lockstep run` job find each other, and where its rank 0 will listen.
struct MeetingPlan {
  int nodes = 1;
  std::optional<int> min_nodes;  ///< Set if it is fewer.
  std::optional<int> node_rank;  ///< Unset: the node that has `host` is 0, and numbers the others.
  std::string host = "127.0.0.1";
  std::vector<int> ports;  ///< Node 0 listens on the first that is free.
  std::optional<bool> is_host;
  std::string job;  ///< Nodes meet only those with the same.

  std::string master_address = "127.0.0.1";
  std::optional<int> master_port;  ///< Unset: a free one for each attempt.
  std::string run_id;              ///< Empty: a fresh one.

  std::chrono::duration<double> join_timeout{600};
  std::chrono::duration<double> last_call{30};
  std::chrono::duration<double> silence_limit{60};
  std::vector<std::string> warnings;
};

/// A pure function. `srun` is this task's place, if srun started it. Throws UsageError.
[[nodiscard]] MeetingPlan plan_meeting(const RunFlags& flags, const std::optional<Topology>& srun);

}  // namespace lockstep
