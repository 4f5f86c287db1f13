#include <gmock/gmock.h>
#include <lockstep/error.h>
#include <rapidcheck.h>

#include "cluster/supervisor/tool.h"
#include "jobs/script.h"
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
  for (const char* const line : {"--nodes=2", "ntasks-per-node 2", "-N2", "#SBATCH -o x", "a\nb"}) {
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
