#include <gmock/gmock.h>
#include <lockstep/error.h>
#include <rapidcheck.h>

#include "jobs/azureml/azureml_file.h"
#include "jobs/plan/inherited.h"
#include "jobs/plan/job_flags.h"
#include "jobs/plan/quantities.h"
#include "options/command.h"
#include "support/scratch.h"

namespace lockstep::jobs {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Words = std::vector<std::string>;

Job described(const std::string& config, Words arguments = {}) {
  const testing::Scratch scratch;
  arguments.insert(arguments.end(), {"--config", scratch.write("job.yaml", config)});
  Job job;
  Flags flags;
  add_job_flags(flags, job);
  (void)parse_command("submit", arguments, flags);
  return make_plan(job, {}, "/work", {}).job;
}

TEST(JobFlags, ReadListsAndMappings) {
  for (
      const char* const config :
      {"command: [echo, 'a,b', '']\nenv:\n  A: 1\n  B: [x, y]\nsbatch: qos=high\n",
       R"({"command": ["echo", "a,b", ""], "env": ["A=1", "B=x,y"], "sbatch": {"qos": "high"}})"}) {
    const Job job = described(config, {"--env", "A=2", "--sbatch", "--exclusive"});
    EXPECT_THAT(job.command, ElementsAre("echo", "a,b", ""));
    EXPECT_THAT(job.env, ElementsAre("B=x,y", "A=2"));
    EXPECT_THAT(job.slurm.sbatch, ElementsAre("qos=high", "--exclusive"));
  }
}

TEST(JobFlags, NameWhatIsWrong) {
  const std::pair<const char*, const char*> cases[] = {{"seed: 1", "unknown setting"},
                                                       {"time: 5 weeks", "not a time limit"},
                                                       {"memory: lots", "not an amount of memory"},
                                                       {"num_nodes: 0", "--num-nodes cannot be 0"},
                                                       {"gpu_type: a100", "no number of GPUs"},
                                                       {"env: [A]", "is not NAME=VALUE"},
                                                       {"env: ['A;B=1']", "is not NAME=VALUE"},
                                                       {"env: {A: 1, A: 2}", "already set"},
                                                       {"env: {A: {B: 1}}", "one value or a list"},
                                                       {R"(setup: "a\0b")", "NUL"},
                                                       {R"(job_name: "a\nb")", "line break"}};
  for (const auto& [line, cause] : cases) {
    const std::string config = std::string("command: [true]\n") + line;
    EXPECT_THAT([&] { described(config); }, ::testing::ThrowsMessage<UsageError>(HasSubstr(cause)));
  }
  EXPECT_THROW(described("command: python train.py"), UsageError);
}

TEST(Quantities, TimeLimitsAreReadAsSbatchReadsThem) {
  const std::pair<const char*, std::chrono::seconds> cases[] = {
      {"30", 30min}, {"15:00", 15min}, {"4:00:00", 4h}, {"2-12", 60h},     {"1-0:30", 24h + 30min},
      {"90s", 90s},  {" 1.5H", 90min}, {"2d", 48h},     {"UNLIMITED", 0s}, {"0", 0s}};
  for (const auto& [text, time] : cases) EXPECT_EQ(read_time_limit(text), time) << text;
  for (const char* const text : {"", "-5", "1:2:3:4", "1-", "1.5", "1e99d", "-1h"}) {
    EXPECT_THROW((void)read_time_limit(text), UsageError) << text;
  }
  EXPECT_TRUE(rc::check([] {
    const std::chrono::seconds time(*rc::gen::inRange(0, 100'000'000));
    RC_ASSERT(read_time_limit(spell_time_limit(time)).count() == time.count());
  }));
}

TEST(Quantities, MemoryAndIndices) {
  const std::pair<const char*, const char*> cases[] = {
      {"16G", "16G"}, {"16 GiB", "16G"}, {"1.5gb", "1536M"}, {"2000", "2000M"}, {"1T", "1024G"}};
  for (const auto& [text, usual] : cases) EXPECT_EQ(read_memory(text), usual);
  for (const char* const text : {"G", "-1G", "1GM", "nan", "1,5G"}) {
    EXPECT_THROW((void)read_memory(text), UsageError) << text;
  }
  EXPECT_EQ(spell_indices({0, 1, 2, 5, 7, 8}), "0-2,5,7-8");
}

TEST(Workspace, IsFoundAboveAndOverridden) {
  const testing::Scratch scratch;
  scratch.write(".azureml/config.json",
                R"({"Id": null, "Scope": "/subscriptions/s/)"
                R"(resourceGroups/g/providers/Microsoft.MachineLearningServices/workspaces/w"})");
  const Path other = scratch.write("model/config.json", R"({"layers": {"count": 2}})");
  EXPECT_THAT(
      workspace_flags({.workspace = "mine"}, other.parent_path()),
      ElementsAre("--subscription", "s", "--resource-group", "g", "--workspace-name", "mine"));
  EXPECT_THAT(workspace_flags({.resource_group = "a", .workspace = "b"}, scratch.path()),
              ElementsAre("--resource-group", "a", "--workspace-name", "b"));
  const Path partial = scratch.write("partial.json", R"({"subscription_id": "s"})");
  EXPECT_THROW((void)workspace_flags({.workspace_config = partial}, "/"), UsageError);
}

TEST(Inherited, KeepsOnlyWhatIsNotTheOuterJobs) {
  const Environment kept{{"SLURM_CONF", "c"}, {"OMPI_MCA_btl", "tcp"}, {"RANKING", "1"}};
  Environment env{{"SLURM_PROCID", "1"}, {"SLURM_CPU_BIND", "x"}, {"OMPI_COMM_WORLD_RANK", "1"},
                  {"RANK", "1"},         {"LOCKSTEP_RANK", "1"},  {"SRUN_CPUS_PER_TASK", "2"}};
  env.insert(kept.begin(), kept.end());
  env["SLURM_JOB_ID"] = "7";
  EXPECT_EQ(without_outer_job(env), kept);
}

}  // namespace
}  // namespace lockstep::jobs
