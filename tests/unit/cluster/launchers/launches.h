#pragma once
#include <gmock/gmock.h>
#include <lockstep/error.h>

#include "base/text.h"
#include "cluster/plan/plan.h"

namespace lockstep::testing {

/// "A=1 B=2" as an environment. The last value of a name counts.
inline Environment env_of(const std::string& assignments) {
  Environment env;
  for (const std::string& word : split(assignments, ' ')) {
    const auto equals = word.find('=');
    if (equals != std::string::npos) env[word.substr(0, equals)] = word.substr(equals + 1);
  }
  return env;
}

/// What srun gives the third of four tasks on two nodes.
inline const std::string kSrun =
    " SLURM_JOB_ID=7 SLURM_JOB_NODELIST=n[1-2] SLURM_STEP_ID=0 SLURM_STEP_NODELIST=n[1-2] "
    "SLURM_STEP_NUM_TASKS=4 SLURM_STEP_TASKS_PER_NODE=2(x2) SLURM_PROCID=2 SLURM_LOCALID=0 "
    "SLURM_NODEID=1 ";
/// The second of two tasks, each with a node.
inline const std::string kSrunPerNode =
    kSrun + "SLURM_STEP_NUM_TASKS=2 SLURM_STEP_TASKS_PER_NODE=1(x2) SLURM_PROCID=1 ";
inline const std::string kSrunOneTask =
    kSrun +
    "SLURM_STEP_NODELIST=n1 SLURM_STEP_NUM_TASKS=1 SLURM_STEP_TASKS_PER_NODE=1 "
    "SLURM_PROCID=0 SLURM_NODEID=0 ";
inline const std::string kBatchScript =
    " SLURM_JOB_ID=7 SLURM_JOB_NODELIST=n[1-2] SLURM_NTASKS=2 SLURM_PROCID=0 SLURM_LOCALID=0 ";
/// The second of two processes on one node.
inline const std::string kMpirun =
    " OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_RANK=1 "
    "OMPI_COMM_WORLD_LOCAL_SIZE=2 PMIX_NAMESPACE=99 ";
/// The second of two processes, each with a node.
inline const std::string kMpirunPerNode =
    kMpirun + "OMPI_COMM_WORLD_LOCAL_RANK=0 OMPI_COMM_WORLD_LOCAL_SIZE=1 ";
inline const std::string kTorchrun =
    " TORCHELASTIC_RUN_ID=abc TORCHELASTIC_RESTART_COUNT=0 RANK=1 WORLD_SIZE=2 LOCAL_RANK=1 "
    "LOCAL_WORLD_SIZE=2 GROUP_RANK=0 MASTER_ADDR=h MASTER_PORT=29500 ";

inline LaunchPlan plan_of(const std::string& assignments, const LaunchRequest& request = {}) {
  return plan_launch(env_of(assignments), "here", request);
}

/// "LAUNCHER RANK/SIZE LOCAL/SIZE NODE/NODES ADDRESS", with "?" for what is unknown.
inline std::string place(const Topology& topology) {
  const auto pair = [](std::optional<int> index, std::optional<int> count) {
    return (index ? std::to_string(*index) : "?") + "/" + (count ? std::to_string(*count) : "?");
  };
  return join({topology.launcher, pair(topology.rank, topology.world_size),
               pair(topology.local_rank, topology.local_world_size),
               pair(topology.node_rank, topology.num_nodes), topology.main_address.value_or("?")},
              " ");
}

template <typename Action>
std::string usage_error_of(const Action& action) {
  try {
    (void)action();
  } catch (const UsageError& error) {
    return error.what();
  }
  return "(no error)";
}

struct Refusal {
  std::string env;
  std::vector<std::string> named;
  LaunchRequest request{};
};

inline void expect_refusals(const std::vector<Refusal>& refusals) {
  for (const Refusal& refusal : refusals) {
    const auto message = usage_error_of([&] { return plan_of(refusal.env, refusal.request); });
    for (const auto& word : refusal.named) {
      EXPECT_THAT(message, ::testing::HasSubstr(word)) << refusal.env;
    }
  }
}

}  // namespace lockstep::testing
