#include "cluster/torchrun/run_plan.h"

#include <gmock/gmock.h>
#include <lockstep/error.h>
#include <rapidcheck.h>

#include "base/text.h"
#include "cluster/torchrun/run.h"
#include "support/scratch.h"

namespace lockstep {
namespace {

RunPlan plan_line(const std::string& line, const Environment& env = {},
                  const std::optional<Topology>& srun = {}) {
  return plan_run(read_run_flags(split(line, ' '), env), env, srun, {.cpus = 6});
}

const Topology kThirdOfFourTasks{.launcher = "slurm",
                                 .rank = 2,
                                 .world_size = 4,
                                 .num_nodes = 4,
                                 .main_address = "n1",
                                 .launch_id = "7.0/0"};

TEST(RunPlan, ReadsEverySpelling) {
  for (const char* line : {"--nproc-per-node 6 sh", "--nproc_per_node=6 sh", "--nproc 6 -- sh",
                           "--nproc-per-node auto --nnodes 1:1 sh --nproc-per-node 2"}) {
    EXPECT_EQ(plan_line(line).ranks.size(), 6) << line;
  }
  EXPECT_EQ(plan_line("sh", {{"PET_NPROC_PER_NODE", "3"}}).ranks.size(), 3);
  EXPECT_EQ(plan_line("--nproc 2 sh", {{"PET_NPROC_PER_NODE", "3"}}).ranks.size(), 2);
  for (const char* line : {"-t3 sh", "-t=3 sh", "-t 3 sh", "--tee=3 sh"}) {
    EXPECT_EQ(plan_line(line).ranks[0].to_file, 3) << line;
  }
}

TEST(RunPlan, RefusesWhatItCannotDo) {
  const std::pair<const char*, const char*> cases[] = {
      {"--nnodes 4:1 sh", "--nnodes 4:1"},
      {"--nnodes two sh", "--nnodes two"},
      {"--nproc-per-node 0 sh", "from 1 to 4096"},
      {"--nproc-per-node gpu sh", "no NVIDIA GPU"},
      {"--node-rank 2 --nnodes 2 sh", "the job has 2 nodes"},
      {"--standalone --nnodes 2 sh", "--standalone means one node"},
      {"--rdzv-backend etcd sh", "use static or c10d"},
      {"--rdzv-conf store_type=file sh", "no setting 'store_type'"},
      {"--nnodes 2 --rdzv-backend c10d --rdzv-endpoint a:0 sh", "port 0"},
      {"--master-addr a:1 sh", "is not a host"},
      {"--master-port 70000 sh", "--master-port 70000"},
      {"--shutdown-timeout nan sh", "is not a time"},
      {"--numa-binding node sh", "does not support"},
      {"--virtual-local-rank sh", "does not support"},
      {"--tee 1:3 sh", "from 0 to 0"},
      {"--max-restart5 1 sh", "did you mean --max-restarts?"},
      {"--master 1 sh", "--master-addr, --master-port"},
      {"--nnodes", "needs a value"},
      {"--role --nnodes 1 sh", "--role needs a value"},
      {"--standalone=1 sh", "--standalone takes no value"},
      {"-nnodes 1 sh", "did you mean --nnodes?"},
      {"--exit-barrier-timeout soon sh", "is not a time"},
      {"--nnodes 1", "no program"},
      {"absent.py", "no script absent.py"},
      {"absent-program", "no program absent-program"},
      {"/etc/passwd", "not an executable file"}};
  for (const auto& [line, message] : cases) {
    EXPECT_THAT([text = line] { plan_line(text); },
                ::testing::ThrowsMessage<UsageError>(::testing::HasSubstr(message)));
  }
}

TEST(RunPlan, FindsWhereTheNodesMeet) {
  const MeetingPlan fixed = plan_line("--nnodes 2 --node-rank 1 --master-addr a sh").meeting;
  EXPECT_EQ(fixed.master_address, "a");
  EXPECT_EQ(fixed.master_port, 29500);

  const MeetingPlan c10d =
      plan_line("--nnodes 2 --rdzv-backend c10d --rdzv-endpoint [::1]:5 --node-rank 1 sh").meeting;
  EXPECT_EQ(c10d.host, "::1");
  EXPECT_EQ(c10d.ports, std::vector{5});
  EXPECT_FALSE(c10d.node_rank || c10d.master_port);
  EXPECT_THAT(c10d.warnings, ::testing::ElementsAre(::testing::HasSubstr("--node-rank 1")));
}

TEST(RunPlan, TakesDefaultsFromSrun) {
  const MeetingPlan plan = plan_line("sh", {}, kThirdOfFourTasks).meeting;
  EXPECT_EQ(plan.nodes, 4);
  EXPECT_EQ(plan.node_rank, 2);
  EXPECT_EQ(plan.master_address, "n1");

  Topology other = kThirdOfFourTasks;
  other.launch_id = "7.0/1";
  EXPECT_NE(plan_line("sh", {}, other).meeting.ports, plan.ports);
  EXPECT_EQ(plan_line("--nnodes 1 sh", {}, other).meeting.nodes, 1);
  EXPECT_THROW(plan_line("--nnodes 3 sh", {}, other), UsageError);
  other.num_nodes = 2;
  EXPECT_THROW(plan_line("sh", {}, other), UsageError);
}

TEST(RunPlan, AnyFlagsGiveAPlanOrAUsageError) {
  const std::vector<std::string> flags{"--nnodes",    "--nproc",     "--rdzv-endpoint", "-t", "-r",
                                       "--rdzv-conf", "--node-rank", "--local-ranks",   "-",  "--"};
  EXPECT_TRUE(rc::check([&] {
    std::vector<std::string> words;
    for (int count = *rc::gen::inRange(0, 3); count > 0; --count) {
      words.push_back(*rc::gen::elementOf(flags));
      words.push_back(*rc::gen::resize(
          4, rc::gen::container<std::string>(rc::gen::elementOf(std::string("012:,=[]-a ")))));
    }
    words.emplace_back("sh");
    try {
      const RunPlan plan = plan_run(read_run_flags(words, {}), {}, {}, {});
      RC_ASSERT(!plan.ranks.empty() && plan.meeting.node_rank < plan.meeting.nodes);
    } catch (const UsageError& error) {
      RC_ASSERT(std::string_view(error.what()).find("fix: ") != std::string_view::npos);
    }
  }));
}

TEST(CountGpus, FollowsTheDeviceFilesAndTheVariable) {
  const testing::Scratch devices;
  for (const char* name : {"nvidia0", "nvidia1", "nvidia2", "nvidiactl", "nvidia-uvm"}) {
    devices.write(name, "");
  }
  EXPECT_EQ(count_gpus({}, devices.path()), 3);
  EXPECT_EQ(count_gpus({{"CUDA_VISIBLE_DEVICES", "2,GPU-ab,-1,0"}}, devices.path()), 2);
  EXPECT_EQ(count_gpus({{"CUDA_VISIBLE_DEVICES", ""}}, devices.path()), 0);
}

}  // namespace
}  // namespace lockstep
