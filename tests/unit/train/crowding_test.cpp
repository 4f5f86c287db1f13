#include "train/runtime/crowding.h"

#include <gtest/gtest.h>

namespace lockstep {
namespace {

/// Two threads, which get so many cores and are preempted so often a second.
class TwoThreads {
 public:
  /// The share of the time for which they sleep.
  double run(int seconds, double cores, int preemptions) {
    constexpr int kTicks = 100;
    int asleep = 0;
    for (int tick = 0; tick < seconds * kTicks; ++tick) {
      usage_ = {usage_.clock + 1.0 / kTicks, usage_.seconds + cores / kTicks,
                usage_.preemptions + preemptions / kTicks};
      if (crowding_.is_due(usage_.clock)) sleeps_ = crowding_.look(usage_, 2);
      asleep += sleeps_ ? 1 : 0;
    }
    return static_cast<double>(asleep) / (seconds * kTicks);
  }

 private:
  CpuUsage usage_{};
  Crowding crowding_{usage_};
  bool sleeps_ = false;
};

TEST(Crowding, ThreadsSpinUnlessTheyBothMissTimeAndArePreempted) {
  EXPECT_EQ(TwoThreads().run(60, 2, 0), 0);
  EXPECT_EQ(TwoThreads().run(60, 1.2, 0), 0);     // A slow disk, or a hypervisor.
  EXPECT_EQ(TwoThreads().run(60, 1.95, 500), 0);  // The process's own loader threads.
  EXPECT_GT(TwoThreads().run(60, 1.4, 200), 0.98);
}

TEST(Crowding, ThreadsSpinAgainOnceTheOthersHaveGone) {
  TwoThreads threads;
  EXPECT_GT(threads.run(600, 1, 300), 0.99);
  threads.run(20, 2, 0);
  EXPECT_EQ(threads.run(60, 2, 0), 0);
}

}  // namespace
}  // namespace lockstep
