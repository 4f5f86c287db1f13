#include "cluster/supervisor/outcome.h"

#include <gmock/gmock.h>

#include <csignal>

namespace lockstep {
namespace {

Outcome diagnose_exits(std::vector<RankExit> exits, int stop_signal = 0, bool cooperative = true) {
  return diagnose_attempt(
      {"h", std::move(exits), {SIGTERM, SIGINT, SIGUSR1}, stop_signal, cooperative});
}

TEST(StallDiagnosis, ADeathBySignalComesBeforeWhatOthersSawOfIt) {
  const Outcome outcome =
      diagnose_exits({{.rank = 0, .status = 1, .report = Report{"rank 1 ended at step 3", 1}},
                      {.rank = 1, .signal = SIGKILL}});
  EXPECT_EQ(outcome.message,
            "rank 1 on host h was killed by SIGKILL (signal 9, often from the out-of-memory "
            "killer)\n  rank 1 ended at step 3");
  EXPECT_EQ(outcome.exit_status, 1);
  EXPECT_TRUE(outcome.reported && outcome.may_restart);
}

TEST(StallDiagnosis, AReportComesBeforeAnExitOrItsOwnRanksDeath) {
  const Outcome outcome =
      diagnose_exits({{.rank = 3, .status = 2, .report = Report{"", 2}},
                      {.rank = 2, .status = 5},
                      {.rank = 1, .signal = SIGKILL, .prompted = true},
                      {.rank = 0, .signal = SIGABRT, .report = Report{"bad", 2}}});
  EXPECT_EQ(outcome.message, "bad");
  EXPECT_EQ(outcome.exit_status, 2);
  EXPECT_FALSE(outcome.may_restart);
}

TEST(StallDiagnosis, ALostConnectionIsNoCause) {
  const std::string echo =
      "RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer";
  const Outcome outcome =
      diagnose_exits({{.rank = 0, .signal = SIGABRT, .stderr_tail = echo},
                      {.rank = 1, .status = 3, .stderr_tail = "ValueError: x"}});
  EXPECT_THAT(outcome.message,
              ::testing::EndsWith("| ValueError: x\n  rank 1 on host h exited with status 3"));
  EXPECT_FALSE(lost_a_peer("ConnectionResetError: [Errno 104] Connection reset by peer"));
}

TEST(StallDiagnosis, AStopIsNoFailure) {
  EXPECT_EQ(diagnose_exits({{.status = 138}, {.rank = 1, .status = 138}}).exit_status, 138);
  EXPECT_EQ(diagnose_exits({{.status = 143}}, SIGTERM).ending, Ending::kStopped);
  EXPECT_EQ(diagnose_exits({{.status = 0}}, SIGTERM).exit_status, 0);
  EXPECT_EQ(diagnose_exits({{.status = 0, .prompted = true}}, SIGTERM, false).exit_status, 143);
}

TEST(StallDiagnosis, ASaveThatFailsAfterAStopIsOneAndIsNotRestarted) {
  const Outcome outcome = diagnose_exits(
      {{.status = 1, .prompted = true, .report = Report{"disk full", 1}}}, SIGTERM, false);
  EXPECT_EQ(outcome.message, "disk full");
  EXPECT_EQ(outcome.exit_status, 1);
  EXPECT_FALSE(outcome.may_restart);
}

}  // namespace
}  // namespace lockstep
