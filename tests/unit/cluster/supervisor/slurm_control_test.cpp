#include "cluster/supervisor/slurm_control.h"

#include <gmock/gmock.h>
#include <lockstep/error.h>

#include <cstdlib>

#include "base/os/environment.h"
#include "support/scratch.h"

namespace lockstep {
namespace {

/// PATH holds only the test's own stubs, so that no real cluster is ever addressed.
class SlurmControl : public ::testing::Test {
 protected:
  void SetUp() override { ::setenv("PATH", scratch_.path().c_str(), 1); }
  void TearDown() override { ::setenv("PATH", path_.c_str(), 1); }

  void stub(const std::string& name, const std::string& body) const {
    const Path file = scratch_.write(name, "#!/bin/sh\nprintf '<%s>' \"$@\" > \"$0.log\"\n" + body);
    std::filesystem::permissions(file, std::filesystem::perms::owner_all);
  }

  static auto fails_with(const std::string& text) {
    return ::testing::ThrowsMessage<Error>(::testing::HasSubstr(text));
  }

  testing::Scratch scratch_;
  std::string path_ = variable(current_environment(), "PATH");
};

TEST_F(SlurmControl, RequeueOutlivesTheSigtermThatItCauses) {
  stub("scontrol", "kill -TERM $$; printf done >> \"$0.log\"");
  requeue_slurm_job("12_3 $HOME");
  EXPECT_EQ(read_file(scratch_ / "scontrol.log", 100), "<requeue><12_3 $HOME>done");
}

TEST_F(SlurmControl, AFailedRequeueSaysWhy) {
  const auto requeue = [] { requeue_slurm_job("7"); };
  EXPECT_THAT(requeue, fails_with("scontrol is not in PATH"));
  stub("scontrol", "echo Only batch jobs are accepted >&2; exit 1");
  EXPECT_THAT(requeue, fails_with("`scontrol requeue 7` failed: Only batch jobs are accepted"));
  stub("scontrol", "/bin/sleep 100");
  EXPECT_THAT([] { requeue_slurm_job("7", std::chrono::milliseconds(100)); },
              fails_with("no answer within 0.1 s"));
}

TEST_F(SlurmControl, RequeuesOnItsOwnClusterOfSeveral) {
  stub("scontrol", "case $SLURM_CLUSTERS in *,*) echo Only one cluster can be used; exit 1; esac");
  ::setenv("SLURM_CLUSTERS", "east,west", 1);
  EXPECT_NO_THROW(requeue_slurm_job("7"));
  ::unsetenv("SLURM_CLUSTERS");
}

TEST_F(SlurmControl, KillsOneStep) {
  EXPECT_FALSE(kill_slurm_step("7.0"));
  stub("scancel", "");
  EXPECT_TRUE(kill_slurm_step("7.1"));
  EXPECT_EQ(read_file(scratch_ / "scancel.log", 100), "<--ctld><--signal=KILL><7.1>");
}

}  // namespace
}  // namespace lockstep
