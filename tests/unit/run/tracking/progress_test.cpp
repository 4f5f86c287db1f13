#include "run/terminal/progress.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "run/terminal/progress_text.h"

namespace lockstep::testing {
namespace {

constexpr ProgressView kView{.step = 250,
                             .epoch = 1,
                             .total_steps = 1000,
                             .fraction = 0.25,
                             .loss = 0.5,
                             .samples_per_second = 41234,
                             .seconds_left = 3725};

TEST(ProgressText, FitsTheTerminal) {
  EXPECT_EQ(format_progress_bar(kView, 80),
            "epoch 1  step 250/1000 [=>   ]  25%  loss 0.5000  41.2k samples/s  1:02:05 left");
  EXPECT_EQ(format_progress_bar(kView, 60),
            "epoch 1  step 250/1000  25%  loss 0.5000  1:02:05 left");
  for (std::size_t columns = 1; columns < 150; ++columns) {
    EXPECT_LT(format_progress_bar(kView, columns).size(), columns);
  }
  EXPECT_EQ(format_progress_bar({.step = 3}, 80), "epoch 0  step 3");
}

TEST(ProgressText, AlignsMetrics) {
  EXPECT_EQ(format_metrics_line(50, 0, {{"a", 12.5}, {"lr", 1e-4}}),
            "epoch 0    step 50       a 12.5000   lr 1.00e-04");
  EXPECT_EQ(format_metrics_line(12000, 10, {{"a", 0}, {"l\x1b", 2500}}),
            "epoch 10   step 12000    a 0.0000    l? 2500.0");
}

TEST(ProgressText, TotalsTheLayers) {
  EXPECT_EQ(
      format_model_summary({{"body", "Sequential", 1234567, 0}, {"head", "Linear", 650, 650}}),
      "Layer  Type        Parameters  Trainable\n"
      "----------------------------------------\n"
      "body   Sequential   1,234,567          0\n"
      "head   Linear             650        650\n"
      "----------------------------------------\n"
      "Total               1,235,217        650");
}

struct TimedProgress : ::testing::Test {
  /// What is printed by steps of 10 samples, 64 a second, of 6400 in all.
  std::string train(ProgressBar& progress, int steps) {
    ::testing::internal::CaptureStdout();
    for (int i = 0; i < steps; ++i) {
      now += 1.0 / 64;
      progress.update({.step = ++step, .total_steps = 6400, .samples = 10, .loss = 2});
    }
    return ::testing::internal::GetCapturedStdout();
  }
  double now = 100;
  std::int64_t step = 0;
  ProgressBar::Clock clock = [this] { return std::chrono::duration<double>(now); };
};

TEST_F(TimedProgress, WritesAPlainLineNowAndThen) {
  ProgressBar progress(false, clock);
  EXPECT_EQ(train(progress, 64 * 40),
            "epoch 0  step 320/6400   5%  loss 2.0000  640 samples/s  1:35 left\n"
            "epoch 0  step 2240/6400  35%  loss 2.0000  640 samples/s  1:05 left\n");
}

TEST_F(TimedProgress, LeavesValidationOutOfTheRate) {
  ProgressBar progress(false, clock);
  train(progress, 64);
  now += 10;
  ::testing::internal::CaptureStdout();
  progress.show_validation(0.5);
  EXPECT_EQ(::testing::internal::GetCapturedStdout(), "epoch 0  step 64/6400  validating  50%\n");
  now += 30;
  EXPECT_THAT(train(progress, 1), ::testing::HasSubstr("640 samples/s"));
}

TEST_F(TimedProgress, RedrawsABarAtMostTenTimesASecond) {
  ProgressBar progress(true, clock);
  const std::string drawn = train(progress, 64);
  EXPECT_EQ(std::ranges::count(drawn, '\r'), 10);
  EXPECT_EQ(std::ranges::count(drawn, '\n'), 0);
  ::testing::internal::CaptureStdout();
  progress.line(64, 0, {});
  EXPECT_EQ(::testing::internal::GetCapturedStdout(), "\r\x1b[Kepoch 0    step 64\n");
}

}  // namespace
}  // namespace lockstep::testing
