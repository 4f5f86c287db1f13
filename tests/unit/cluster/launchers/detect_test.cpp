#include <nlohmann/json.hpp>

#include "cluster/launchers/launches.h"
#include "support/scratch.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(Detect, GivesEveryLaunchCase) {
  const auto cases =
      nlohmann::json::parse(read_file(Path(LOCKSTEP_TESTS_DIR) / "launch-cases.json", 1U << 20U));
  ASSERT_GE(cases.size(), 24U);
  for (const auto& each : cases) {
    SCOPED_TRACE(each["name"].get<std::string>());
    const auto plan = [&] {
      return plan_launch(each["env"].get<Environment>(), each["hostname"].get<std::string>(), {});
    };
    if (each["expect"].contains("error")) {
      for (const auto& word : each["expect"]["error"]) {
        EXPECT_THAT(usage_error_of(plan), HasSubstr(word.get<std::string>()));
      }
      continue;
    }
    const Topology found = plan().topology;
    const nlohmann::json actual{
        {"launcher", found.launcher},
        {"rank", found.rank},
        {"world_size", found.world_size},
        {"local_rank", found.local_rank.value_or(-1)},
        {"local_world_size", found.local_world_size.value_or(-1)},
        {"node_rank", found.node_rank.value_or(-1)},
        {"main_address", found.main_address.value_or("")},
        {"main_port", found.main_port.value_or(plan().agent_port.value_or(-1))}};
    for (const auto& [key, value] : each["expect"].items()) {
      EXPECT_EQ(actual.at(key).dump(), value.dump()) << key;
    }
  }
}

TEST(Detect, FindsThePlace) {
  const std::string hydra = " PMI_RANK=2 PMI_SIZE=4 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2 ";
  const std::string jsrun =
      " JSM_NAMESPACE_RANK=1 JSM_NAMESPACE_SIZE=2 JSM_NAMESPACE_LOCAL_RANK=0 "
      "JSM_NAMESPACE_LOCAL_SIZE=1 ";
  const std::string sagemaker = R"( SM_HOSTS=["algo-1","algo-2"] SM_CURRENT_HOST=algo-2 )";
  const std::pair<std::string, std::string> cases[] = {
      {"RANK= WORLD_SIZE= MASTER_ADDR=far", "none 0/1 0/1 0/1 127.0.0.1"},
      {kSrun + "SLURM_JOB_NAME=interactive", "slurm 2/4 0/2 1/2 n1"},
      {kSrun + "MASTER_ADDR=[fd00::1]", "slurm 2/4 0/2 1/2 fd00::1"},
      {kSrun + "PMI_RANK=2 PMI_SIZE=4", "slurm 2/4 0/2 1/2 n1"},
      {kSrun + "SLURM_DISTRIBUTION=arbitrary", "slurm 2/4 0/2 1/2 ?"},
      {kSrun + "SLURM_STEP_NODELIST=n[1-3] SLURM_STEP_NUM_TASKS=9 SLURM_PROCID=8 SLURM_NODEID=2 "
               "SLURM_STEP_TASKS_PER_NODE=4(x2),1",
       "slurm 8/9 0/1 2/3 n1"},
      // Tasks in the order of the network's topology: the second host has rank 0.
      {kSrun + "SLURM_PROCID=1 SLURM_LOCALID=1 SLURM_GTIDS=0,1", "slurm 1/4 1/2 1/2 n2"},
      {kSrun + "SLURM_NODEID=0 SLURM_GTIDS=2,3", "slurm 2/4 0/2 0/2 n2"},
      // A heterogeneous step whose first component is on the second host.
      {kSrun + "SLURM_STEP_TASKS_PER_NODE=3,1 SLURMD_NODENAME=n1 SLURM_PROCID=3 SLURM_LOCALID=2 "
               "SLURM_GTIDS=1,2,3",
       "slurm 3/4 2/3 0/2 n2"},
      {"PALS_RANKID=3 PMIX_RANK=3 PALS_LOCAL_RANKID=1 PALS_NODEID=1 PMI_SIZE=4",
       "pals 3/4 1/? 1/? ?"},
      {"PALS_RANKID=3 RANK=3 WORLD_SIZE=4 MASTER_ADDR=h", "manual 3/4 ?/? ?/? h"},
      {kSrun + "PALS_RANKID=2 PMI_SIZE=4", "slurm 2/4 0/2 1/2 n1"},
      {sagemaker, "sagemaker 1/2 0/1 1/2 algo-1"},
      {sagemaker + kMpirunPerNode, "openmpi 1/2 0/1 1/? algo-1"},
      {R"(SM_HOSTS=["algo-1"] SM_CURRENT_HOST=algo-1)", "none 0/1 0/1 0/1 127.0.0.1"},
      // The innermost launcher.
      {kSrunOneTask + kTorchrun, "torchrun 1/2 1/2 0/1 h"},
      {kMpirunPerNode + kTorchrun, "torchrun 1/2 1/2 0/1 h"},
      {kSrunOneTask + "SLURM_STEP_NODELIST=n2" + kMpirunPerNode, "openmpi 1/2 0/1 1/? n1"},
      {kSrunPerNode + hydra, "mpich 2/4 0/2 1/? n1"},
      {jsrun + kMpirunPerNode, "lsf 1/2 0/1 1/? ?"},
      {kSrunOneTask + "RANK=1 WORLD_SIZE=3 MASTER_ADDR=h", "manual 1/3 ?/? ?/? h"},
      {kSrunOneTask + "NODE_RANK=1 WORLD_SIZE=2 MASTER_ADDR=h", "manual 1/2 0/1 1/2 h"},
      // Variables that a job script merely exported.
      {kSrun + "WORLD_SIZE=4 MASTER_ADDR=ib1", "slurm 2/4 0/2 1/2 ib1"},
      {kSrun + "WORLD_SIZE=4 RANK=0 LOCAL_RANK=0 NODE_RANK=0", "slurm 2/4 0/2 1/2 n1"},
      {kSrunPerNode + "WORLD_SIZE=16 NODE_RANK=0", "slurm 1/2 0/1 1/2 n1"},
      {kMpirun + "WORLD_SIZE=8 MASTER_ADDR=h", "openmpi 1/2 1/2 0/1 h"},
      {kBatchScript + "WORLD_SIZE=2 MASTER_ADDR=n1", "none 0/1 0/1 0/1 127.0.0.1"},
      // Where the numbers do not tell the node, the rendezvous does.
      {hydra + "PMI_RANK=1", "mpich 1/4 0/2 ?/? ?"},
      {kMpirunPerNode + "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3 OMPI_MCA_orte_num_nodes=2",
       "openmpi 2/3 0/1 ?/2 ?"},
      {kMpirunPerNode + "OMPI_MCA_orte_num_nodes=2 SLURM_JOB_NODELIST=n[1-3]",
       "openmpi 1/2 0/1 1/2 ?"},
      {kMpirunPerNode + "AZ_BATCH_MASTER_NODE=[fd00::4]:6000", "openmpi 1/2 0/1 1/? fd00::4"},
      {"HOROVOD_RANK=1 HOROVOD_SIZE=3 HOROVOD_LOCAL_RANK=1 HOROVOD_LOCAL_SIZE=2 "
       "HOROVOD_CROSS_RANK=0 HOROVOD_CROSS_SIZE=1",
       "horovod 1/3 1/2 ?/? ?"},
      // Azure ML's PyTorch distribution, and the ranks that Lightning starts.
      {"RANK=3 WORLD_SIZE=4 LOCAL_RANK=1 NODE_RANK=1 MASTER_ADDR=h", "manual 3/4 1/? 1/? h"},
      {"RANK=0 WORLD_SIZE=2 PET_NODE_RANK=0 MASTER_ADDR=localhost", "manual 0/2 0/1 0/2 here"},
      {"LOCAL_RANK=1 WORLD_SIZE=2", "manual 1/2 1/2 0/1 127.0.0.1"},
      {"GROUP_RANK=1 WORLD_SIZE=2 MASTER_ADDR=h", "manual 1/2 0/1 1/2 h"}};
  for (const auto& [env, expected] : cases)
    EXPECT_EQ(place(plan_of(env).topology), expected) << env;
}

TEST(Detect, NamesMalformedAndContradictoryVariables) {
  expect_refusals({
      {"RANK=2 WORLD_SIZE=2", {"RANK=2", "WORLD_SIZE=2"}},
      {"RANK=0 WORLD_SIZE=two", {"WORLD_SIZE=two"}},
      {"WORLD_SIZE=two", {"WORLD_SIZE=two"}},
      {"RANK=-1 WORLD_SIZE=2", {"RANK=-1"}},
      {"RANK=0 WORLD_SIZE=0", {"WORLD_SIZE=0"}},
      {"RANK=0 WORLD_SIZE=4294967298", {"WORLD_SIZE=4294967298"}},
      {"RANK=1", {"RANK=1", "WORLD_SIZE"}},
      {"WORLD_SIZE=4", {"WORLD_SIZE=4", "NODE_RANK"}},
      {"NODE_RANK=1", {"NODE_RANK=1", "--num-nodes"}},
      {"NODE_RANK=2 WORLD_SIZE=2", {"NODE_RANK=2", "WORLD_SIZE=2"}},
      {"NODE_RANK=0 GROUP_RANK=1 WORLD_SIZE=2", {"NODE_RANK=0", "GROUP_RANK=1"}},
      {"RANK=1 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 NODE_RANK=1", {"NODE_RANK=1", "LOCAL_WORLD_SIZE=2"}},
      {kTorchrun + "LOCAL_RANK=2", {"LOCAL_RANK=2", "LOCAL_WORLD_SIZE=2"}},
      {kTorchrun + "LOCAL_WORLD_SIZE=3", {"LOCAL_WORLD_SIZE=3", " WORLD_SIZE=2"}},
      {kTorchrun + "GROUP_WORLD_SIZE=2", {"GROUP_WORLD_SIZE=2", " WORLD_SIZE=2"}},
      {kTorchrun + "MASTER_PORT=70000", {"MASTER_PORT=70000"}},
      {kTorchrun + "MASTER_ADDR=h:29500", {"MASTER_ADDR=h:29500"}},
      {kSrun + "MASTER_ADDR=n[1-2]", {"MASTER_ADDR=n[1-2]"}},
      {kSrun + "SLURM_STEP_NODELIST=n[1-2", {"SLURM_STEP_NODELIST=n[1-2"}},
      {kBatchScript + "SLURM_JOB_NODELIST=n[1-2", {"SLURM_JOB_NODELIST=n[1-2"}},
      {kSrun + "SLURM_STEP_NODELIST=n[1-1000000000]", {"SLURM_STEP_NODELIST", "more than"}},
      {kSrun + "SLURM_STEP_NUM_NODES=3", {"SLURM_STEP_NUM_NODES=3", "n[1-2]"}},
      {kSrun + "SLURM_STEP_TASKS_PER_NODE=2,1", {"PER_NODE=2,1", "SLURM_STEP_NUM_TASKS=4"}},
      {kSrun + "SLURM_STEP_TASKS_PER_NODE=4", {"PER_NODE=4", "n[1-2]"}},
      {kSrun + "SLURM_PROCID=4", {"SLURM_PROCID=4", "SLURM_STEP_NUM_TASKS=4"}},
      {kSrun + "SLURM_NODEID=2", {"SLURM_NODEID=2", "n[1-2]"}},
      {kSrun + "SLURM_LOCALID=2", {"SLURM_LOCALID=2", "2(x2)"}},
      {kSrun + "SLURM_JOB_ID=../x", {"SLURM_JOB_ID=../x"}},
      {"OMPI_COMM_WORLD_SIZE=2", {"OMPI_COMM_WORLD_SIZE=2", "OMPI_COMM_WORLD_RANK"}},
      {kMpirunPerNode + "OMPI_COMM_WORLD_RANK=0 SLURM_JOB_NODELIST=n1,here", {"MASTER_ADDR=here"}},
      {"PMI_ID=1 PMI_PORT=h:1", {"PMI_ID=1", "-pmi-port"}},
      {"JSM_NAMESPACE_RANK=0 JSM_NAMESPACE_SIZE=2 LSB_MCPU_HOSTS=c1", {"LSB_MCPU_HOSTS=c1"}},
      {"SM_HOSTS=algo-1,algo-2", {"SM_HOSTS=algo-1,algo-2", "JSON"}},
      {R"(SM_HOSTS=["a","b"] SM_CURRENT_HOST=c)", {"SM_CURRENT_HOST=c"}},
      {"PALS_RANKID=4 PMI_SIZE=4", {"PALS_RANKID=4", "PMI_SIZE=4"}},
      {"LOCKSTEP_LAUNCHER=slurm", {"LOCKSTEP_LAUNCHER=slurm", "none"}},
  });
}

TEST(Detect, RefusesALaunchThatItCannotJoin) {
  for (const char* const sign : {"PALS_RANKID=0", "PMIX_RANK=3", "LOCAL_RANK=1", "FLUX_JOB_SIZE=2",
                                 "MV2_COMM_WORLD_SIZE=4", "ALPS_APP_PE=1", "LOCAL_WORLD_SIZE=2"}) {
    expect_refusals({{sign, {sign, "WORLD_SIZE", "--launcher none"}}});
  }
  EXPECT_EQ(plan_of("FLUX_JOB_SIZE=1 LOCAL_RANK=0").topology.launcher, "none");
  const std::string inherited = kBatchScript + "PMIX_RANK=3";
  EXPECT_EQ(plan_of(inherited, {.starter = Starter{"none", env_of(inherited)}}).topology.launcher,
            "none");
}

TEST(Detect, AnAllocationIsNotALaunch) {
  for (const std::string& env :
       {kBatchScript, kBatchScript + "SLURM_STEP_ID=-5", kSrun + "SLURM_STEP_ID=4294967290",
        kSrun + "SLURM_STEP_ID=-6", kSrun + "SLURM_PTY_PORT=1 PMI_RANK=0 PMI_SIZE=4",
        std::string("SLURM_JOB_ID=7 SLURM_NTASKS=2")}) {
    const LaunchPlan plan = plan_of(env, {.devices = 2});
    EXPECT_EQ(place(plan.topology), "none 0/2 0/2 0/1 127.0.0.1") << env;
    EXPECT_THAT(plan.warnings, ElementsAre(HasSubstr("srun"))) << env;
    EXPECT_EQ(plan.job.value().step_id, "");
  }
  EXPECT_THAT(plan_of("SLURM_JOB_ID=7 SLURM_NTASKS=1 SLURM_PROCID=0").warnings, ElementsAre());
}

TEST(Detect, TheNearestDaemonSettlesUnusualNesting) {
  const auto launcher = [](const std::string& env, const std::string& daemon,
                           const std::string& handed) {
    return plan_of(env, {.starter = Starter{daemon, env_of(handed)}}).topology.launcher;
  };
  EXPECT_EQ(launcher(kMpirun + kSrun, "slurm", kMpirun + kSrun), "slurm");
  EXPECT_EQ(launcher(kMpirun + kSrun, "openmpi", kMpirun + kSrun), "openmpi");
  EXPECT_EQ(launcher(kTorchrun + kSrun, "slurm", kTorchrun + kSrun), "slurm");
  EXPECT_EQ(launcher(kTorchrun + kSrun, "slurm", kSrun), "torchrun");
  EXPECT_EQ(launcher(kTorchrun + kMpirun, "openmpi", kTorchrun + kMpirun), "openmpi");
  EXPECT_EQ(launcher(kTorchrun + kMpirun, "openmpi", kMpirun), "torchrun");
  // A batch script that a rank of another job submitted.
  EXPECT_EQ(launcher(kTorchrun + kSrun, "none", kTorchrun + kSrun), "none");
  // A step that was started from a --pty shell.
  const std::string inherited = kSrun + "SLURM_PTY_PORT=1";
  EXPECT_EQ(launcher(inherited, "slurm", inherited), "slurm");
  // The outer torchrun still holds its port.
  const Starter srun{"slurm", env_of(kTorchrun + kSrun)};
  EXPECT_FALSE(plan_of(kTorchrun + kSrun, {.starter = srun}).topology.main_port);
}

TEST(FindStarter, WalksUpToTheDaemon) {
  using namespace std::string_literals;
  const Scratch proc;
  proc.write("self/status", "Name:\tprog\nPPid:\t20\n");
  proc.write("20/status", "PPid:\t10\n");
  proc.write("20/cmdline", "bash\0-c\0prog\0"s);
  proc.write("20/environ", "A=1\0B=x=y\0"s);
  proc.write("10/status", "PPid:\t0\n");
  const std::pair<std::string, std::string> daemons[] = {
      {"slurmstepd: [3.0]", "slurm"},
      {"slurmstepd: [3.batch]", "none"},
      {"/usr/bin/mpirun.openmpi\0-n\0"s, "openmpi"},
      {"/opt/hydra_pmi_proxy\0--control-port\0h:5\0"s, "mpich"}};
  for (const auto& [command, launcher] : daemons) {
    proc.write("10/cmdline", command);
    const Starter starter = find_starter(proc.path()).value();
    EXPECT_EQ(starter.launcher, launcher);
    EXPECT_EQ(starter.handed, env_of("A=1 B=x=y"));
    EXPECT_EQ(starter.launch_id, launcher == "mpich" ? "h:5" : "");
    EXPECT_FALSE(starter.interactive);
  }
  proc.write("20/cmdline", "bash\0"s);
  EXPECT_TRUE(find_starter(proc.path()).value().interactive);
  proc.write("10/cmdline", "init\0"s);
  EXPECT_FALSE(find_starter(proc.path()));
}

TEST(Detect, ReadsLsfHostsFromTheRankFile) {
  const Scratch scratch;
  const Path file = scratch.write("ranks", "batch1\r\nc1\r\nc1\r\nhere\r\nhere\r\n");
  const std::string env = "JSM_NAMESPACE_RANK=3 JSM_NAMESPACE_SIZE=4 LSB_DJOB_RANKFILE=";
  EXPECT_EQ(place(plan_of(env + file.string()).topology), "lsf 3/4 ?/? 1/? c1");
  expect_refusals({{env + (scratch / "gone").string(), {"LSB_DJOB_RANKFILE", "gone"}}});
}

TEST(Detect, ReadsTheJobWhateverTheLauncher) {
  const auto job = plan_of(kSrun +
                           "SLURM_ARRAY_JOB_ID=5 SLURM_ARRAY_TASK_ID=3 "
                           "SLURM_JOB_END_TIME=1700000000")
                       .job.value();
  EXPECT_EQ(join({job.scheduler, job.id, job.requeue_id, job.step_id}, " "), "slurm 5_3 5_3 0");
  EXPECT_EQ(job.deadline, std::chrono::system_clock::from_time_t(1700000000));
  EXPECT_EQ(plan_of(kSrun + kMpirun).job.value().requeue_id, "7");
  EXPECT_EQ(plan_of(kSrun + kMpirun).job.value().step_id, "");
  EXPECT_EQ(plan_of(kSrun + "SLURM_PTY_PORT=1").job.value().requeue_id, "");
  EXPECT_EQ(plan_of("LSB_JOBID=12 LSB_JOBINDEX=4").job.value().id, "12_4");
  EXPECT_EQ(plan_of("AZUREML_RUN_ID=red_fox_1").job.value().id, "red_fox_1");
  EXPECT_THAT(plan_of("AZUREML_RUN_ID=../x").job.value().id, ::testing::StartsWith("___x-"));
}

TEST(Detect, CanBeTurnedOff) {
  const std::string broken = kSrun + "SLURM_JOB_ID=x WORLD_SIZE=two MASTER_PORT=x ";
  for (const LaunchPlan& plan :
       {plan_of(broken, {.launcher = "none"}), plan_of(broken + "LOCKSTEP_LAUNCHER=None")}) {
    EXPECT_EQ(place(plan.topology), "none 0/1 0/1 0/1 127.0.0.1");
    EXPECT_FALSE(plan.job);
  }
}

TEST(Detect, AsksASiteLauncherFirstAndChecksIt) {
  register_launcher([](const Environment& env, const std::string& host) -> std::optional<Topology> {
    if (!env.contains("SITE_RANK")) return std::nullopt;
    return Topology{.launcher = "ours",
                    .rank = std::stoi(env.at("SITE_RANK")),
                    .world_size = 2,
                    .num_nodes = 2,
                    .main_address = host};
  });
  EXPECT_EQ(place(plan_of(kSrun + "SITE_RANK=1", {.devices = 2}).topology),
            "ours 2/4 0/2 1/2 here");
  expect_refusals({{"SITE_RANK=2", {"'ours'", "rank 2"}}});
}

}  // namespace
}  // namespace lockstep::testing
