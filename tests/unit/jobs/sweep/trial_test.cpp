#include <cmath>

#include "jobs/sweep/plans.h"
#include "jobs/sweep/trials/trial_watch.h"

namespace lockstep::sweep {
namespace {

TEST(Conclude, TellsFailuresFromInterruptions) {
  const Report good{.step = 5, .value = 0.5};
  const std::tuple<Exit, Reports::Ending, Status, const char*> cases[] = {
      {{}, {.result = good}, Status::kFinished, ""},
      {{}, {.other_metrics = {"val_loss"}}, Status::kFailed, "did you mean --metric val_loss?"},
      {{}, {.result = Report{5, NAN}}, Status::kFailed, "not a finite number"},
      {{.status = 3}, {.result = good}, Status::kFailed, "last words (exit status 3)"},
      {{.status = 137}, {}, Status::kFailed, "killed by SIGKILL"},
      {{.status = 1}, {.error = "rank 1 was lost\n  fix: x"}, Status::kFailed, "rank 1 was lost"},
      {{.status = 143}, {.result = good}, Status::kInterrupted, "SIGTERM"},
      {{.cancelled = true}, {.result = good}, Status::kInterrupted, "told to stop"},
      {{.cancelled = true}, {.result = good, .status = "finished"}, Status::kFinished, ""}};
  for (const auto& [exit, ending, status, cause] : cases) {
    const Trial trial = conclude({.status = Status::kRunning}, "loss", exit, ending, "last words");
    EXPECT_EQ(trial.status, status) << cause;
    EXPECT_THAT(trial.cause, HasSubstr(cause));
  }
}

/// Trials whose whole output is there when they are first looked at.
struct HalvingTest : ::testing::Test {
  Scratch scratch;
  Plan plan = plan_of({"a=1..9"}, scratch.path());

  HalvingTest() { plan.halving = Halving{.first_rung = 1, .factor = 3}; }

  Trial after_printing(std::size_t number, const std::string& output) {
    scratch.write(begin_trial(plan, number) / "job.log", output);
    TrialWatch(plan, number).look();
    return read_trial(plan, number);
  }
};

TEST_F(HalvingTest, KeepsTheBestThirdOfThoseAtARung) {
  const std::pair<const char*, Status> arrivals[] = {
      {"loss=5\n", Status::kRunning},  {"loss=6\n", Status::kPruned},
      {"loss=4\n", Status::kRunning},  {"loss=nan\n", Status::kPruned},
      {"loss=4.7\n", Status::kPruned}, {"loss=4.5\n", Status::kRunning}};
  std::size_t number = 0;
  for (const auto& [output, status] : arrivals) {
    EXPECT_EQ(after_printing(number++, output).status, status) << output;
  }
  EXPECT_EQ(read_trial(plan, 4).cause, "place 2 of 5 at report 1, with 4.7");
}

TEST_F(HalvingTest, ComparesTheBestValuesUpToTheSameReport) {
  plan.maximize = true;
  EXPECT_THAT(after_printing(0, "loss=1\nloss=2\nloss=3\nloss=99\n").rungs, ElementsAre(1, 3));
  EXPECT_EQ(after_printing(1, "loss=2\nloss=2\nloss=4\n").status, Status::kRunning);
  EXPECT_EQ(after_printing(2, "loss=3\nloss=9\nloss=3\n").status, Status::kRunning);
  EXPECT_EQ(after_printing(3, "loss=4\nloss=5\nloss=6\nloss=99\n").status, Status::kPruned);
}

TEST_F(HalvingTest, DoesNotJudgeAResumedTrialTwice) {
  (void)after_printing(0, "step=1 loss=5\n");
  (void)after_printing(1, "step=1 loss=1\n");
  const Trial resumed = after_printing(0, "step=2 loss=4\nstep=3 loss=3\n");
  EXPECT_EQ(resumed.status, Status::kRunning);
  EXPECT_THAT(resumed.rungs, ElementsAre(5, 3));
}

}  // namespace
}  // namespace lockstep::sweep
