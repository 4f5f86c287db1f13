#include <gmock/gmock.h>
#include <lockstep/error.h>
#include <rapidcheck.h>

#include "cluster/supervisor/tool.h"
#include "jobs/azureml/azureml_upload.h"
#include "jobs/script.h"
#include "jobs/slurm/directives.h"
#include "jobs/slurm/slurm_script.h"
#include "support/scratch.h"

namespace lockstep::jobs {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

std::string shell_output(const Path& program, std::vector<std::string> words) {
  return run_tool({program, std::move(words), current_environment()}, std::chrono::minutes(1)).out;
}

TEST(CommandText, IsReadBackByARealShell) {
  EXPECT_TRUE(rc::check([] {
    const auto letter = rc::gen::elementOf(std::string("a '\"\\$`{}();&|<>*?~#!=\n\r\t\xff"));
    const auto word = *rc::gen::container<std::string>(letter);
    const std::string line =
        command_text(make_plan({.command = {"printf", "<%s>", word}}, {}, "/", {}));
    RC_ASSERT(line.find("${") == std::string::npos);
    RC_ASSERT(line.find("\r\n") == std::string::npos);
    for (const std::string& text : {line, hidden_from_launcher(line)}) {
      RC_ASSERT(shell_output("/bin/sh", {"sh", "-c", text}) == "<" + word + ">");
    }
  }));
}

TEST(CommandText, ReplacesOnlyWhatIsDeclared) {
  const Job job{.command = {"p", "-d=${{ inputs.data }}/a b", "${{outputs.runs}}", "${{inputs.x}}"},
                .job_dir = "j",
                .inputs = {"data=pets", "unused=azureml:pets:1"}};
  EXPECT_EQ(command_text(make_plan(job, {}, "/w", {})),
            "p -d=/w/pets'/a b' /w/j/outputs/runs '$''{{inputs.x}}'");
}

TEST(SlurmScript, RefusesLinesThatWouldContradictIt) {
  for (const char* const line : {"--nodes=2", "ntasks-per-node 2", "-N2", "#SBATCH -o x", "a\nb",
                                 "--hold -e x", "--out=x", "-p a b"}) {
    const Plan plan = make_plan({.command = {"p"}, .slurm = {.sbatch = {line}}}, {}, "/", {});
    EXPECT_THROW((void)slurm_script(plan), UsageError) << line;
  }
}

TEST(SlurmScript, LeavesATemplateItsOwnChoices) {
  const Plan plan = make_plan({.command = {"p"}, .slurm = {.partition = "big"}}, {}, "/", {});
  const std::string script =
      slurm_script(plan, "#SBATCH -N4 --signal=USR2@9 -p small\nsrun \"$@\"");
  EXPECT_THAT(script, Not(HasSubstr("--nodes")));
  EXPECT_LT(script.find("--signal=USR1"), script.find("--signal=USR2"));
  EXPECT_GT(script.find("--partition=big"), script.find("-p small"));
  EXPECT_THROW((void)slurm_script(plan, "srun train\n"), UsageError);
}

TEST(SlurmScript, DropsTheLinesOfATemplateThatHinderTheFlags) {
  const Job job{
      .command = {"p"}, .num_nodes = 2, .gpus_per_node = 2, .cpus_per_task = 3, .memory = "8G"};
  const Plan plan = make_plan(job, {}, "/", {});
  for (const char* const option :
       {"-e x.err", "--err=x", "--mem-per-cpu 2G", "--mem-per-gpu=1G", "-n8", "--gpus-per-node=4",
        "-G 8", "--cpus-per-gpu=2", "--wait"}) {
    const std::string line = std::string("#SBATCH -A 'a b' ") + option + " --hold # why\n";
    EXPECT_THAT(sbatch_header(plan, line), HasSubstr("\n#SBATCH -A 'a b' --hold\n")) << option;
  }
  EXPECT_THAT(sbatch_header(plan, "#SBATCH --gres=gpu:8,tmp:9G\n"),
              ::testing::EndsWith("--gres=gpu:2,tmp:9G\n"));
  EXPECT_THAT(sbatch_header(plan, "#SBATCH -N1\n#SBATCH hetjob\n#SBATCH -n8\n"),
              ::testing::EndsWith("--open-mode=append\n#SBATCH hetjob\n#SBATCH -n8\n"));
  EXPECT_THROW((void)sbatch_header(plan, "#SBATCH --array=0-3\n"), UsageError);
}

TEST(SbatchEnvironment, YieldsToTheFlagsAndKeepsTheRest) {
  const Job job{.command = {"p"},
                .gpus_per_node = 1,
                .memory = "8G",
                .slurm = {.sbatch = {"-q high", "--constr=a100 --hint nomultithread"}}};
  const Environment kept{{"SBATCH_ACCOUNT", "a"},
                         {"SLURM_MPI_TYPE", "pmix"},
                         {"SLURM_ROOT", "/s"},
                         {"SLURM_CPU_BIND", "none"},
                         {"PMIX_MCA_gds", "hash"}};
  Environment env = kept;
  for (const char* const name : {"SBATCH_QOS", "SBATCH_CONSTRAINT", "SLURM_HINT", "SBATCH_ERROR",
                                 "SBATCH_MEM_PER_CPU", "SBATCH_GPUS_PER_NODE", "SLURM_NTASKS"}) {
    env[name] = "1";
  }
  EXPECT_EQ(sbatch_environment(make_plan(job, {}, "/", env)), kept);
  env["SLURM_JOB_ID"] = "7";
  EXPECT_THAT(
      sbatch_environment(make_plan(job, {}, "/", env)),
      ::testing::ElementsAre(::testing::Key("PMIX_MCA_gds"), ::testing::Key("SBATCH_ACCOUNT"),
                             ::testing::Key("SLURM_MPI_TYPE")));
}

TEST(IgnoreFile, IsReadAsAzureReadsIt) {
  for (const char* const rules : {"build", "/build*/", "bin/", "train", "*/bin", "**/bin/**",
                                  "build/**/train", "t[q-s]a?n\r\n", "*", "!train\nbuild"}) {
    EXPECT_TRUE(ignoring_line(rules, "./build/bin/train")) << rules;
  }
  for (const char* const rules :
       {"", "/", "#build", "/bin", "bin/train", "train/", "buil", "build/\n!train"}) {
    EXPECT_FALSE(ignoring_line(rules, "./build/bin/train")) << rules;
  }
}

TEST(SlurmScript, GivesAnArraysHelperTheIndexAndTheCommand) {
  const testing::Scratch scratch;
  const JobArray array{
      .indices = {0, 1, 2, 7}, .at_once = 2, .helper = {"sh", "-c", R"("$@" --trial "$0")"}};
  const Job job{.on = "slurm", .command = {"printf", "<%s>", "a b"}, .job_dir = "."};
  const Plan plan = make_plan(job, array, scratch.path(), {});
  EXPECT_THAT(slurm_script(plan), HasSubstr("#SBATCH --array=0-2,7%2\n"));

  const Path script = scratch.write("job.sh", slurm_script(plan, "\"$@\"\n"));
  std::filesystem::permissions(script, std::filesystem::perms::owner_all);
  EXPECT_EQ(shell_output("/usr/bin/env", {"env", "SLURM_ARRAY_TASK_ID=7", script}),
            "<a b><--trial><7>");
}

}  // namespace
}  // namespace lockstep::jobs
