#include "cluster/link/stall_diagnosis.h"

#include <gmock/gmock.h>

namespace lockstep {
namespace {

constexpr Seconds kNow{1000};

RankView working(double idle) {
  return {.report = {7, "training step", true, Seconds{idle}}, .heard_at = kNow};
}

RankView preparing(double idle) {
  return {.report = {0, "preparing data", false, Seconds{idle}}, .heard_at = kNow};
}

RankView waiting(double idle, const char* name = "barrier()", int sequence = 4) {
  return {.report = {7, "training step", true, Seconds{idle}, name, sequence}, .heard_at = kNow};
}

RankView silent_for(double seconds, RankView view) {
  view.heard_at -= Seconds{seconds};
  return view;
}

std::vector<RankView> numbered(std::vector<RankView> ranks) {
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    ranks[rank].rank = rank;
    ranks[rank].host = "n" + std::to_string(rank);
  }
  return ranks;
}

TEST(StallDiagnosis, GivesTheFirstCauseOrNone) {
  struct Case {
    const char* name;
    std::vector<RankView> ranks;
    std::string verdict{};  // Up to the remedy.
    std::optional<int> silent_rank{};
    double timeout = 10;
  };
  const std::vector<Case> cases{
      {"just short of every limit", {working(9.9), silent_for(9.9, waiting(9.9))}},
      {"a long wait for a rank that advances", {working(1), waiting(500)}},
      {"a long wait for an untimed phase", {preparing(500), waiting(500)}},
      {"the last rank has just arrived", {waiting(500), waiting(0.1)}},
      {"one rank is a collective ahead", {waiting(5, "a", 4), waiting(5, "b", 5)}},
      {"waits outside the sequence", {waiting(5, "a", 0), waiting(5, "b", 0)}},
      {"a mismatch, with a rank yet to come", {waiting(0.2, "a"), waiting(0.2, "b"), working(0)}},
      {"a mismatch, with a rank that stays away",
       {waiting(2, "a"), waiting(2, "b"), working(0)},
       "the ranks called different collectives\n"
       "  rank 0 on host n0 waits in a at step 7 (training step)\n"
       "  rank 1 on host n1 waits in b at step 7 (training step)\n"
       "  rank 2 on host n2 is at step 7 (training step)"},
      {"a mismatch of all",
       {waiting(0, "a"), waiting(0, "b"), waiting(0, "b")},
       "the ranks called different collectives\n"
       "  rank 0 on host n0 waits in a at step 7 (training step)\n"
       "  ranks 1-2 wait in b at step 7 (training step)"},
      {"a stall, and a waiter that is not blamed",
       {waiting(30), working(10), waiting(30)},
       "rank 1 on host n1 made no progress for 10 s at step 7 (training step)\n"
       "  ranks 0, 2 wait in barrier() at step 7 (training step)"},
      {"a stall of the only rank",
       {working(10)},
       "rank 0 on host n0 made no progress for 10 s at step 7 (training step)"},
      {"a stuck engine",
       {waiting(10), waiting(11)},
       "all ranks have waited for 10 s and none has advanced\n"
       "  ranks 0-1 wait in barrier() at step 7 (training step)"},
      {"a lost node comes before the stall that it causes",
       {working(10), silent_for(9.8, working(0)), silent_for(10, waiting(0))},
       "rank 2 on host n2 has not answered for 10 s; it was last seen at step 7 (training step)\n"
       "  also silent: rank 1\n"
       "  rank 0 on host n0 is at step 7 (training step)",
       2},
      {"silence counts after 60 s, even in an untimed phase",
       {waiting(60), silent_for(60, preparing(0))},
       "rank 1 on host n1 has not answered for 60 s; it was last seen at step 0 (preparing data)\n"
       "  rank 0 on host n0 waits in barrier() at step 7 (training step)",
       1,
       600},
  };
  for (const Case& each : cases) {
    const Failure failure =
        diagnose_stall(numbered(each.ranks), kNow, Seconds{each.timeout}).value_or(Failure{});
    EXPECT_EQ(failure.message.substr(0, failure.message.find("\n  fix: ")), each.verdict)
        << each.name;
    EXPECT_EQ(failure.silent_rank, each.silent_rank) << each.name;
  }
}

TEST(StallDiagnosis, KeepsTheMessageShortInALargeWorld) {
  std::vector<RankView> ranks(4096, working(0));
  for (int rank = 0; rank < 4096; ++rank) ranks[rank].report.step = rank;
  ranks[4000] = working(10);
  const std::string message =
      diagnose_stall(numbered(ranks), kNow, Seconds{10}).value_or(Failure{}).message;
  EXPECT_THAT(message, ::testing::StartsWith("rank 4000 on host n4000 made no progress"));
  EXPECT_LT(message.size(), 1000U);
}

TEST(StallDiagnosis, SaysWhoIsWaitedForOnlyAfterTheTimeOut) {
  EXPECT_EQ(long_wait_notice(numbered({preparing(9), waiting(9)}), Seconds{10}), std::nullopt);
  EXPECT_EQ(long_wait_notice(numbered({preparing(10), waiting(10)}), Seconds{10}),
            "still waiting in barrier() after 10 s for rank 0, with no sign of a failure\n"
            "  rank 0 on host n0 is at step 0 (preparing data)");
}

TEST(StallDiagnosis, WordsAnErrorByItsKindAndRank) {
  const auto ranks = numbered({working(0), working(0)});
  EXPECT_EQ(own_error(ranks[1], "boom", 1).message,
            "rank 1 on host n1 failed at step 7 (training step): boom");
  EXPECT_EQ(own_error(ranks[1], "bad file", 2).message, "rank 1 on host n1: bad file");
  EXPECT_EQ(own_error(ranks[0], "bad file", 2).message, "bad file");
}

TEST(StallDiagnosis, BlamesAStuckHostBeforeTheGpuThatMayWaitForIt) {
  RankView busy = working(10);
  busy.report.gpu_is_busy = true;
  const auto verdict = [&](const RankView& other) {
    return diagnose_stall(numbered({busy, other}), kNow, Seconds{10}).value_or(Failure{}).message;
  };
  EXPECT_THAT(verdict(waiting(10)), ::testing::StartsWith("the GPU of rank 0 on host n0"));
  EXPECT_THAT(verdict(working(9)), ::testing::StartsWith("rank 1 on host n1 made no progress"));
}

TEST(StallDiagnosis, GivesARemedyForErrorsOfCudaAndNccl) {
  const std::array<const char*, 2> cases[] = {
      {"NCCL failed: unhandled cuda error: Cuda failure 101 'invalid device ordinal'",
       "--gpus-per-node"},
      {"CUDA out of memory. Tried to allocate 2.00 GiB.", "--micro-batch-size"},
      {"grid_sampler_2d_backward_cuda does not have a deterministic implementation, but you set "
       "'torch.use_deterministic_algorithms(True)'. You can turn off determinism",
       "implementation\n  fix: that operator"}};
  for (const auto& [cause, remedy] : cases) {
    EXPECT_THAT(own_error(working(0), cause, 1).message, ::testing::HasSubstr(remedy));
  }
}

TEST(StallDiagnosis, NeverPassesOffAnOldHeartbeatAsThePlaceOfDeath) {
  const auto ranks = numbered({working(0), preparing(0), working(0)});
  EXPECT_THAT(unexpected_end(ranks[2], ranks[0]).message,
              ::testing::StartsWith("rank 2 on host n2 ended unexpectedly at step 7 (training"));
  EXPECT_THAT(unexpected_end(ranks[1], ranks[0]).message,
              ::testing::StartsWith("rank 1 on host n1 ended unexpectedly while rank 0 was at step "
                                    "7 (training step); it was last seen at step 0"));
}

}  // namespace
}  // namespace lockstep
