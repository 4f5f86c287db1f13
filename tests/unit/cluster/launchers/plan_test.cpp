#include <set>

#include "cluster/launchers/launches.h"

namespace lockstep::testing {
namespace {

/// The places that the ranks which this process starts will find for themselves.
std::vector<std::string> started_by(const std::string& assignments, const LaunchRequest& request) {
  const LaunchPlan plan = plan_of(assignments, request);
  std::vector<std::string> places;
  for (Environment env : plan.ranks_to_start) {
    env.merge(env_of(assignments));
    const LaunchPlan child = plan_launch(env, "here", request);
    EXPECT_TRUE(child.supervised && child.ranks_to_start.empty() && child.warnings.empty());
    const auto shared = [](const LaunchPlan& each) {
      return std::tuple(each.topology.launch_id, each.topology.main_port, each.stable_id,
                        each.single_node, each.output_merged, each.node_rank_stated,
                        each.job ? each.job->id + "." + each.job->step_id : "");
    };
    EXPECT_EQ(shared(child), shared(plan));
    places.push_back(place(child.topology));
  }
  if (!places.empty()) {
    EXPECT_EQ(places.front(), place(plan.topology));
  }
  return places;
}

TEST(Plan, OneProcessOnANodeStartsItsRanks) {
  const LaunchRequest two{.devices = 2};
  const LaunchRequest grid{.devices = 2, .num_nodes = 2};
  const std::string at = " MASTER_ADDR=n1 MASTER_PORT=1234 ";
  const std::tuple<std::string, LaunchRequest, std::string> cases[] = {
      {kSrunPerNode, two, "slurm"},
      {kSrunPerNode, grid, "slurm"},
      {kSrunPerNode + "RANK=0 WORLD_SIZE=4", two, "slurm"},
      {kMpirunPerNode + at, two, "openmpi"},
      {kTorchrun + "LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 GROUP_RANK=1" + at, grid, "torchrun"},
      {"NODE_RANK=1" + at, grid, "manual"},
      {"NODE_RANK=1 WORLD_SIZE=4" + at, two, "manual"},
      {"NODE_RANK=1 WORLD_SIZE=4" + at, {.num_nodes = 2}, "manual"},
      {"NODE_RANK=1 WORLD_SIZE=2" + at, grid, "manual"},
      {"RANK=1 WORLD_SIZE=2 LOCAL_RANK=0 NODE_RANK=1" + at, grid, "manual"},
      // Kubeflow's two operators.
      {"RANK=1 WORLD_SIZE=4 PET_NPROC_PER_NODE=2" + at, {}, "manual"},
      {"RANK=1 WORLD_SIZE=2 PET_NPROC_PER_NODE=auto PET_NODE_RANK=1" + at, two, "manual"},
      {"PET_NODE_RANK=1 PET_NNODES=2 PET_NPROC_PER_NODE=2 PET_MASTER_ADDR=n1", {}, "manual"}};
  for (const auto& [env, request, launcher] : cases) {
    EXPECT_EQ(started_by(env, request),
              (std::vector{launcher + " 2/4 0/2 1/2 n1", launcher + " 3/4 1/2 1/2 n1"}))
        << env;
  }
  const std::vector<std::string> alone{"none 0/2 0/2 0/1 127.0.0.1", "none 1/2 1/2 0/1 127.0.0.1"};
  EXPECT_EQ(started_by("", two), alone);
  EXPECT_EQ(started_by(kBatchScript, two), alone);
  EXPECT_EQ(started_by(kSrun, {.devices = 2, .launcher = "none"}), alone);
}

TEST(Plan, LaunchedRanksStartNothing) {
  for (const std::string& env : {kSrun, kMpirun, kTorchrun, std::string("RANK=1 WORLD_SIZE=2"),
                                 std::string("NODE_RANK=1 LOCAL_RANK=1 WORLD_SIZE=4")}) {
    const LaunchPlan plan = plan_of(env, {.devices = 2});
    EXPECT_TRUE(plan.ranks_to_start.empty()) << env;
    EXPECT_EQ(plan.topology.world_size % 2, 0) << env;
  }
  EXPECT_EQ(plan_of(kMpirun, {.devices = 2}).topology.world_size, 2);
  EXPECT_EQ(plan_of("NODE_RANK=1 LOCAL_RANK=1 WORLD_SIZE=4", {.devices = 2}).topology.rank, 3);
}

TEST(Plan, RestartsPutASupervisorOverEveryProcess) {
  const LaunchRequest request{.max_restarts = 1};
  EXPECT_EQ(started_by(kSrun, request), std::vector<std::string>{"slurm 2/4 0/2 1/2 n1"});
  EXPECT_EQ(started_by("RANK=1 WORLD_SIZE=3", request),
            std::vector<std::string>{"manual 1/3 ?/? ?/? ?"});
  EXPECT_EQ(started_by("", request).size(), 1U);

  Environment env = plan_of("", request).ranks_to_start.at(0);
  for (const std::string& name : supervised_variable_names()) env.erase(name);
  EXPECT_EQ(env, Environment{});
}

TEST(Plan, RefusesCountsThatDisagreeWithTheLaunch) {
  const std::string uneven = kSrun + "SLURM_STEP_NUM_TASKS=3 SLURM_STEP_TASKS_PER_NODE=2,1 ";
  expect_refusals({
      {kSrun, {"--devices 4", "SLURM_STEP_TASKS_PER_NODE=2(x2)", "=4)"}, {.devices = 4}},
      {kSrun, {"--devices 1", "2 processes"}, {.devices = 1}},
      {kSrun, {"--num-nodes 3", "2 nodes", "SLURM_STEP_NODELIST=n[1-2]"}, {.num_nodes = 3}},
      {kSrun, {"--num-nodes 1", "2 nodes"}, {.num_nodes = 1}},
      // Both nodes of an uneven launch refuse, though each count alone would do.
      {uneven, {"--devices 2", "=2,1"}, {.devices = 2}},
      {uneven + "SLURM_PROCID=0 SLURM_NODEID=0", {"--devices 2", "=2,1"}, {.devices = 2}},
      {kMpirun, {"--devices 4", "OMPI_COMM_WORLD_LOCAL_SIZE=2"}, {.devices = 4}},
      {kMpirun, {"--num-nodes 2", "OMPI_COMM_WORLD_SIZE=2"}, {.num_nodes = 2}},
      {kMpirunPerNode, {"--num-nodes 3", "OMPI_COMM_WORLD_SIZE=2"}, {.num_nodes = 3}},
      {kMpirunPerNode, {"--num-nodes 1", "LOCAL_SIZE=1"}, {.num_nodes = 1}},
      {"", {"--num-nodes 2", "srun"}, {.num_nodes = 2}},
      {kBatchScript, {"--num-nodes 2", "srun"}, {.num_nodes = 2}},
      {"RANK=0 WORLD_SIZE=2", {"--devices 4", "WORLD_SIZE=2", "--num-nodes 2"}, {.devices = 4}},
      {"RANK=1 WORLD_SIZE=2 NODE_RANK=1", {"NODE_RANK=1", "--num-nodes 2"}, {.devices = 2}},
      {"NODE_RANK=0 WORLD_SIZE=3", {"WORLD_SIZE=3", "--devices 2"}, {.devices = 2}},
      {"NODE_RANK=0 WORLD_SIZE=8", {"WORLD_SIZE=8", "4 ranks"}, {.devices = 2, .num_nodes = 2}},
      {"NODE_RANK=2", {"NODE_RANK=2", "--num-nodes 2"}, {.num_nodes = 2}},
      {"", {"--devices 100000", "4096"}, {.devices = 100000}},
  });
}

TEST(Plan, TheMpiBackendNeedsOneLaunchedProcessForEachRank) {
  for (const std::string& env : {kSrun, kMpirun, std::string()}) {
    EXPECT_TRUE(plan_of(env, {.backend = "mpi"}).ranks_to_start.empty());
  }
  expect_refusals({
      {kMpirunPerNode, {"--backend mpi", "--devices 2"}, {.devices = 2, .backend = "mpi"}},
      {"", {"--backend mpi", "mpirun"}, {.devices = 2, .backend = "mpi"}},
      {kTorchrun, {"--backend mpi", "torchrun"}, {.backend = "mpi"}},
      {kMpirun, {"--backend mpi", "--max-restarts 1"}, {.backend = "mpi", .max_restarts = 1}},
  });
}

TEST(Plan, TheLaunchIdIsSharedWithinALaunchAndNotBeyond) {
  const auto id = [](const std::string& env) { return plan_of(env).topology.launch_id; };
  EXPECT_EQ(id(kSrun), id(kSrun + "SLURM_PROCID=1 SLURM_LOCALID=1 SLURM_NODEID=0"));
  EXPECT_EQ(id(kBatchScript + kMpirun), id(kSrun + "SLURM_STEP_ID=3" + kMpirun));
  const std::string hydra = " PMI_RANK=0 PMI_SIZE=2 MPI_LOCALNRANKS=1 ";
  EXPECT_EQ(id(kBatchScript + hydra), id(kSrun + hydra));
  const std::string pod = "WORLD_SIZE=2 MASTER_PORT=23456 PET_NPROC_PER_NODE=1 ";
  EXPECT_EQ(id(pod + "RANK=0 MASTER_ADDR=localhost"), id(pod + "RANK=1 MASTER_ADDR=job-master-0"));
  EXPECT_EQ(id("RANK=0 WORLD_SIZE=2"), "");

  const std::string manual = "RANK=0 WORLD_SIZE=2 MASTER_ADDR=h MASTER_PORT=1 ";
  const std::vector<std::string> launches{"",
                                          "",
                                          kBatchScript,
                                          kBatchScript,
                                          kSrun,
                                          kSrun + "SLURM_STEP_ID=1",
                                          kSrun + "SLURM_JOB_ID=8",
                                          kSrun + "SLURM_RESTART_COUNT=1",
                                          kMpirun,
                                          kMpirun + "PMIX_NAMESPACE=100",
                                          kBatchScript + hydra,
                                          kTorchrun,
                                          kTorchrun + "TORCHELASTIC_RUN_ID=x",
                                          kTorchrun + "MASTER_PORT=1",
                                          kTorchrun + "TORCHELASTIC_RESTART_COUNT=1",
                                          manual,
                                          manual + "MASTER_PORT=2",
                                          manual + "MASTER_ADDR=g"};
  std::set<std::string> seen{""};
  for (const std::string& env : launches) EXPECT_TRUE(seen.insert(id(env)).second) << env;
}

TEST(Plan, TheStableIdOutlastsTorchrunsRestarts) {
  EXPECT_EQ(plan_of(kTorchrun + "TORCHELASTIC_RESTART_COUNT=2 MASTER_PORT=5").stable_id, "abc");
  EXPECT_EQ(plan_of(kTorchrun + "TORCHELASTIC_RUN_ID=none").stable_id, "");
  const std::string unnamed = kTorchrun + "TORCHELASTIC_RUN_ID=none TORCHELASTIC_ERROR_FILE=";
  EXPECT_EQ(plan_of(unnamed + "/tmp/t/none_k3/attempt_2/1/error.json").stable_id, "torchrun-k3");
  EXPECT_EQ(plan_of(unnamed + "/my/own/logs/error.json").stable_id, "");
  EXPECT_NE(plan_of(kTorchrun + "TORCHELASTIC_RUN_ID=a/b").stable_id,
            plan_of(kTorchrun + "TORCHELASTIC_RUN_ID=a:b").stable_id);
  EXPECT_EQ(plan_of(kSrun).stable_id, "");
}

TEST(Plan, SetsThePortOnlyIfRankZeroMustBindIt) {
  EXPECT_EQ(plan_of(kSrun).topology.main_port, std::nullopt);
  EXPECT_EQ(plan_of(kSrun + "MASTER_PORT=1234").topology.main_port, 1234);
  EXPECT_EQ(plan_of("MASTER_PORT=1234", {.devices = 2}).topology.main_port, 1234);
  EXPECT_EQ(plan_of(kTorchrun).topology.main_port, 29500);
  const LaunchPlan held = plan_of(kTorchrun + "TORCHELASTIC_USE_AGENT_STORE=True");
  EXPECT_EQ(held.topology.main_port, std::nullopt);
  EXPECT_EQ(held.agent_port, 29500);
}

TEST(Plan, KnowsWhenAllRanksAreOnThisHost) {
  const std::string loopback = "RANK=0 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 ";
  for (const std::string& env : {kMpirun, kTorchrun, kSrunOneTask, loopback}) {
    EXPECT_TRUE(plan_of(env).single_node) << env;
  }
  for (const std::string& env : {kMpirunPerNode, kSrun, loopback + "MASTER_ADDR=h",
                                 loopback + "KUBERNETES_SERVICE_HOST=k"}) {
    EXPECT_FALSE(plan_of(env).single_node) << env;
  }
}

}  // namespace
}  // namespace lockstep::testing
