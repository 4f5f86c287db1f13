#include "jobs/sweep/results/leaderboard.h"

#include "jobs/sweep/plans.h"

namespace lockstep::sweep {
namespace {

TEST(Leaderboard, PutsTheBestFirstAndFailuresLast) {
  const Plan plan = plan_of({"step=-1,=SUM(A1),a\"b,4,5"});
  const std::vector<Trial> trials = ranked(
      plan, {{.number = 0, .status = Status::kFailed, .result = Report{1, 0.0}, .cause = "a, b"},
             {.number = 1, .status = Status::kFinished, .result = Report{9, 0.3}},
             {.number = 2, .status = Status::kPruned, .result = Report{2, 0.1}},
             {.number = 3, .status = Status::kFinished, .result = Report{9, 0.2}},
             {.number = 4}});
  EXPECT_EQ(leaderboard_csv(plan, trials),
            "trial,param.step,loss,status,step,cause,run_dir\n"
            "3,4,0.2,finished,9,,trial-0003\n"
            "1,'=SUM(A1),0.3,finished,9,,trial-0001\n"
            "2,\"a\"\"b\",0.1,pruned,2,,trial-0002\n"
            "4,5,,pending,,,trial-0004\n"
            "0,-1,,failed,1,\"a, b\",trial-0000\n");
  EXPECT_THAT(leaderboard_table(plan, trials, 2),
              ElementsAre("trial  param.step  loss  status    step  cause",
                          "3      4           0.2   finished  9",
                          "0      -1                failed    1     a, b"));
}

TEST(Leaderboard, GivesTheSeedThatTheBestTrialDrew) {
  Plan plan = plan_of({"name=a b"});
  EXPECT_EQ(reproducing_command(plan, {.seed = 7}), "./fit --name 'a b' --seed 7");
  plan.command.emplace_back("--seed=7");
  EXPECT_EQ(reproducing_command(plan, {.seed = 7}), "./fit --seed=7 --name 'a b'");
}

}  // namespace
}  // namespace lockstep::sweep
