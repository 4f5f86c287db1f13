#include <sys/stat.h>

#include "base/net/secret_file.h"
#include "cluster/link/forked_job.h"
#include "cluster/rendezvous/job_credentials.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

Path only_file_in(const Path& directory) { return *std::filesystem::directory_iterator(directory); }

TEST(SecretFile, IsItsOwnersAloneAndGoesWithTheMeeting) {
  const Scratch scratch;
  {
    const SecretFile file({scratch / "absent", scratch.path()});
    using std::filesystem::perms;
    EXPECT_EQ(status(only_file_in(scratch.path())).permissions(),
              perms::owner_read | perms::owner_write);
    EXPECT_EQ(file.secret().size(), 64U);
    EXPECT_EQ(read_secret({scratch / "absent", scratch.path()}, file.name()), file.secret());
  }
  EXPECT_TRUE(is_empty(scratch.path()));
}

TEST(SecretFile, CountsOnlyIfPrivateAndUnderItsOwnName) {
  const Scratch scratch;
  const SecretFile file({scratch.path()});
  const Path path = only_file_in(scratch.path());
  const std::string other_name(32, 'a');
  std::filesystem::create_hard_link(path, scratch / (".lockstep-secret-" + other_name));
  EXPECT_EQ(read_secret({scratch.path()}, other_name), "");
  EXPECT_EQ(read_secret({scratch.path()}, "../" + file.name().substr(3)), "");
  ASSERT_EQ(::chmod(path.c_str(), 0640), 0);
  EXPECT_EQ(read_secret({scratch.path()}, file.name()), "");
}

TEST(JobCredentials, ATokenStandsAlone) {
  const Credentials credentials = job_credentials("j", {{kJobTokenVariable, "t"}}, "run");
  EXPECT_THAT(credentials.secrets, ElementsAre("t"));
  EXPECT_THAT(credentials.directories, IsEmpty());
  EXPECT_THAT(credentials.claims, IsEmpty());
}

TEST(JobCredentials, ABatchJobTakesASecretFromTheHomeOrTheRunDirectory) {
  const Scratch home;
  for (const char* const id : {"SLURM_JOB_ID", "LSB_JOBID", "PBS_JOBID"}) {
    const Credentials credentials = job_credentials("j", {{id, "7"}, {"HOME", home.path()}}, "run");
    EXPECT_THAT(credentials.directories, ElementsAre(home / ".lockstep", "run")) << id;
    EXPECT_THAT(credentials.claims, IsEmpty()) << id;
  }
}

TEST(JobSecret, RanksNeedOnlyOneDirectoryInCommon) {
  ForkedJob job(2);
  job.options.credentials = {.job = random_hex(8)};
  for (const int rank : {0, 1}) {
    const Path own = job.scratch.write("home" + std::to_string(rank) + "/file", "").parent_path();
    job.options.credentials.directories = {own, job.scratch.path()};
    job.start(rank);
  }
  for (const int process : {0, 1}) EXPECT_EQ(job.wait(process), kQuietSuccess);
}

TEST(JobSecret, OnOneHostAUsersNameIsNotEnoughAndAStrangerLearnsNothing) {
  ForkedJob job(2);
  job.options.credentials.claims = {"user id 5"};
  job.options.fingerprint = "lr=0.123";
  job.start(0);
  const int stranger = job.start(1, {}, [&] {
    job.options.credentials.secrets = {"a guess"};
    job.options.fingerprint = "lr=1";
  });
  EXPECT_THAT(job.wait(stranger),
              ends_with(2, AllOf(HasSubstr("LOCKSTEP_JOB_TOKEN"), Not(HasSubstr("0.123")))));
  EXPECT_EQ(job.wait(job.start(1)), kQuietSuccess);
  EXPECT_THAT(job.wait(0), ends_with(0, HasSubstr("warning: refused a process at 127.0.0.1")));
}

TEST(JobSecret, RanksThatShareNothingAreBothToldOfTheToken) {
  ForkedJob job(2, 2s);
  job.start(0);
  job.options.credentials.secrets.clear();
  job.start(1);
  for (const int process : {0, 1}) {
    EXPECT_THAT(job.wait(process), ends_with(2, HasSubstr("LOCKSTEP_JOB_TOKEN")));
  }
}

TEST(JobSecret, CloudHostsThatShareNothingStillMeet) {
  ForkedJob job(2);
  const std::string id = random_hex(8);
  for (const int rank : {0, 1}) {
    const Path home = job.scratch.write("home" + std::to_string(rank) + "/file", "").parent_path();
    job.options.credentials = job_credentials(id, {{"AZUREML_RUN_ID", "r"}, {"HOME", home}}, "");
    job.start(rank);
  }
  for (const int process : {0, 1}) EXPECT_EQ(job.wait(process), kQuietSuccess);
}

}  // namespace
}  // namespace lockstep::testing
