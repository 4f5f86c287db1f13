#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <algorithm>
#include <cmath>

#include "run/files/run_lock.h"
#include "run/terminal/follow.h"
#include "run/terminal/run_view.h"
#include "support/scratch.h"

namespace lockstep {
namespace {

TEST(Thin, KeepsTheEndsTheExtremesAndEveryNan) {
  EXPECT_TRUE(rc::check([](const std::vector<int>& values) {
    const auto most = *rc::gen::inRange<std::size_t>(3, 40);
    std::vector<Point> points;
    for (const int value : values) {
      points.push_back({static_cast<double>(points.size()), value % 5 == 0 ? std::nan("") : value});
    }
    const std::vector<Stretch> stretches = thin(points, most);
    RC_ASSERT(stretches.size() <= most);
    RC_ASSERT(points.size() > most || stretches.size() == points.size());
    std::size_t next = 0;
    for (const Stretch& stretch : stretches) {
      RC_ASSERT(stretch.first_x == points.at(next).x);
      RC_ASSERT(stretch.first_x == stretch.last_x ||
                (next > 0 && stretch.last_x < points.back().x));
      std::vector<double> finite;
      std::size_t count = 0;
      for (; next < points.size() && points[next].x <= stretch.last_x; ++next, ++count) {
        if (std::isfinite(points[next].y)) finite.push_back(points[next].y);
      }
      RC_ASSERT(stretch.not_finite == count - finite.size());
      if (finite.empty()) continue;
      RC_ASSERT(stretch.low == std::ranges::min(finite));
      RC_ASSERT(stretch.high == std::ranges::max(finite));
    }
    RC_ASSERT(next == points.size());
  }));
}

TEST(ReadCurves, ReadsAnotherProgramsFileInOrderOfStep) {
  const testing::Scratch run;
  run.write("metrics.csv", "epoch, step,'=a, b\r\n0,2,0.5,\r\n0,1,7,text\r\n0,2,1.5,\r\n");
  const Curves curves = read_curves(run.path());
  ASSERT_EQ(curves.size(), 1U);
  using ::testing::FieldsAre;
  EXPECT_THAT(curves.at("=a"), ::testing::ElementsAre(FieldsAre(1, 7), FieldsAre(2, 1.5)));
}

TEST(DiagnoseLife, FollowsTheLockThenTheSummaryThenTheSilence) {
  const LockState held{.held = true};
  const LockState free{.holder = "pid 7 on this-host"};
  const LockState elsewhere{.conclusive = false, .holder = "pid 7 on another-host"};
  const RunSummary failed{.status = "failed"};
  const std::tuple<const char*, LifeSigns, const char*, bool> cases[] = {
      {"silent but locked", {.lock = held, .now = 9000}, "running", true},
      {"killed a moment ago", {.lock = free}, "lost", false},
      {"never locked", {.lock = {.conclusive = false}}, "unknown", false},
      {"ended", {.lock = free, .summary = failed}, "failed", false},
      {"ending",
       {.lock = held, .locked_at = 1, .summary = failed, .summary_at = 2},
       "failed",
       true},
      {"starting again",
       {.lock = held, .locked_at = 3, .summary = failed, .summary_at = 2},
       "running",
       true},
      {"writing elsewhere", {.lock = elsewhere, .written_at = 990, .now = 1000}, "running", true},
      {"silent elsewhere", {.lock = elsewhere, .written_at = 100, .now = 1000}, "lost", false},
      {"ended elsewhere", {.lock = elsewhere, .summary = failed}, "failed", false}};
  for (const auto& [name, signs, status, alive] : cases) {
    EXPECT_EQ(diagnose_life(signs).status, status) << name;
    EXPECT_EQ(diagnose_life(signs).alive, alive) << name;
  }
}

TEST(LookAtLock, TrustsAFreeLockOnlyOnItsHoldersHost) {
  const testing::Scratch run;
  {
    const RunLock lock(run.path());
    EXPECT_TRUE(look_at_lock(run.path()).held);
  }
  EXPECT_FALSE(look_at_lock(run.path()).held);
  EXPECT_TRUE(look_at_lock(run.path()).conclusive);
  run.write(".lock", "pid 7 on another-host\n");
  EXPECT_FALSE(look_at_lock(run.path()).conclusive);
}

TEST(RunView, ReckonsTheTimeLeftFromTheNewestStart) {
  RunView run{.state = {.status = "running"},
              .info = {.starts = {{.time = 0}, {.time = 5000, .step = 80}}},
              .samples = {{.time = 10, .step = 100, .total_steps = 500}}};
  EXPECT_EQ(run.step(), 80);
  EXPECT_EQ(run.seconds_left(), std::nullopt);
  run.samples.push_back({.time = 5020, .step = 100, .total_steps = 1000});
  EXPECT_EQ(run.seconds_left(), 900);
  run.samples.push_back({.time = 5030, .step = 120, .total_steps = 1000});
  EXPECT_EQ(run.seconds_left(), 440);
  EXPECT_THAT(format_status(run), ::testing::HasSubstr("120 of 1000 (12%)\ntime left  7:20"));
}

TEST(FileFollower, LosesNothingWhenTheFileIsReplacedOrCut) {
  const testing::Scratch folder;
  FileFollower follower(folder / "log");
  const auto news = [&] {
    std::string text;
    follower.read_new([&](std::string_view piece) { text += piece; });
    return text;
  };
  EXPECT_EQ(news(), "");
  folder.write("log", "one ");
  EXPECT_EQ(news(), "one ");
  std::ofstream(folder / "log", std::ios::app) << "two ";
  remove(folder / "log");
  folder.write("log", "three, which is longer");
  EXPECT_EQ(news(), "two three, which is longer");
  folder.write("log", "four");
  EXPECT_EQ(news(), "four");
  EXPECT_EQ(news(), "");
}

}  // namespace
}  // namespace lockstep
