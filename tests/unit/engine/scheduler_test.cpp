#include "engine/optim/scheduler.h"

#include <gtest/gtest.h>
#include <lockstep/error.h>

#include <cmath>

namespace lockstep {

TEST(Scheduler, APlateauDropsAfterItsPatienceAndSurvivesAResume) {
  const std::vector<Schedule> plateau{
      PlateauSchedule{.factor = 0.5, .patience = 1, .min_factor = 0.2}};
  State saved = Scheduler(plateau, {}).save();
  std::vector<double> factors;
  for (const double loss : {3.0, 2.0, 2.0, 1.99999, 1.0, double{NAN}, 1.5, 1.5, 1.5}) {
    Scheduler scheduler(plateau, {});
    scheduler.load(saved);
    scheduler.observe([&](const std::string&) { return loss; });
    factors.push_back(scheduler.factor(0, 0));
    saved = scheduler.save();
  }
  EXPECT_EQ(factors, (std::vector<double>{1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.2}));
}

TEST(Scheduler, ACosineNeedsALengthAndStaysAtItsEnd) {
  EXPECT_THROW(Scheduler({CosineSchedule{}}, {}), UsageError);
  const Scheduler scheduler({CosineSchedule{.final_factor = 0.1}}, 10);
  EXPECT_DOUBLE_EQ(scheduler.factor(5, 0), 0.55);
  EXPECT_DOUBLE_EQ(scheduler.factor(17, 0), 0.1);
}

}  // namespace lockstep
