#include "run/files/metrics_csv.h"

#include <gmock/gmock.h>
#include <lockstep/error.h>
#include <rapidcheck.h>
#include <sys/resource.h>

#include <cmath>
#include <csignal>
#include <thread>

#include "base/text.h"
#include "support/scratch.h"

namespace lockstep::testing {
namespace {

struct MetricsFile : ::testing::Test {
  [[nodiscard]] std::string text() const { return read_file(file, 1U << 20U); }
  [[nodiscard]] Path copy_of(const std::string& saved) const {
    return scratch / ("metrics.csv.old-" + sha256_hex(saved).substr(0, 8));
  }
  Scratch scratch;
  Path file = scratch / "metrics.csv";
};

TEST_F(MetricsFile, IsWholeAfterEveryWrite) {
  MetricsCsv csv(file, 0);
  EXPECT_EQ(text(), "step,epoch\n");
  csv.write(1, 0, {{"loss", 0.5}});
  csv.write(2, 0, {{"loss", 0.125}});
  EXPECT_EQ(text(), "step,epoch,loss\n1,0,0.5\n2,0,0.125\n");
  csv.write(2, 1, {{"acc", 0.75}});
  EXPECT_EQ(text(), "step,epoch,loss,acc\n1,0,0.5,\n2,0,0.125,0.75\n");
  csv.write(2, 0, {{"loss", 1}});
  EXPECT_EQ(text(), "step,epoch,loss,acc\n1,0,0.5,\n2,0,1,0.75\n");
  csv.write(3, 1, {{"acc", -std::nan("")}});
  csv.write(3, 1, {{"loss", 0.1 + 0.2}});
  EXPECT_EQ(text(), "step,epoch,loss,acc\n1,0,0.5,\n2,0,1,0.75\n3,1,0.30000000000000004,nan\n");
}

TEST_F(MetricsFile, PutsAnEarlierStepInItsPlace) {
  MetricsCsv csv(file, 0);
  csv.write(10, 0, {{"a", 1}});
  csv.write(30, 2, {{"a", 3}});
  csv.write(20, 1, {{"a", 2}});
  csv.write(10, 0, {{"b", 4}});
  csv.write(30, 2, {{"b", 5}});
  EXPECT_EQ(text(), "step,epoch,a,b\n10,0,1,4\n20,1,2,\n30,2,3,5\n");
}

TEST_F(MetricsFile, ResumesAtAStep) {
  scratch.write(file, "step,epoch,a,b\n0,0,,7\n5,0,1,\n10,0,2,\n14,1,3,\n");
  MetricsCsv(file, 10).write(10, 0, {{"b", 9}});
  EXPECT_EQ(text(), "step,epoch,a,b\n0,0,,7\n5,0,1,\n10,0,2,9\n");
  const MetricsCsv fresh(file, 0);
  EXPECT_EQ(text(), "step,epoch\n");
}

TEST_F(MetricsFile, DropsALineTornAnywhere) {
  const std::string whole = "step,epoch,a\n10,0,1\n";
  const std::string last = "14,1,0.125";
  for (std::size_t size = 0; size <= last.size(); ++size) {
    scratch.write(file, whole + last.substr(0, size));
    const MetricsCsv csv(file, 20);
    EXPECT_EQ(text(), whole) << size;
  }
}

TEST_F(MetricsFile, ResumesAfterAnEditorChangedItsLineEnds) {
  scratch.write(file, "step,epoch,a\r\n1,0,0.5\r\n2,0,0.25\r\n\r\n");
  MetricsCsv(file, 2).write(3, 1, {{"a", 2}});
  EXPECT_EQ(text(), "step,epoch,a\n1,0,0.5\n2,0,0.25\n3,1,2\n");
}

TEST_F(MetricsFile, SetsAsideWhatItDidNotWrite) {
  const std::pair<std::string, const char*> cases[] = {
      {"Step;Epoch; a \n1;0;0,5\n", "step,epoch\n"},
      {",step,epoch,a\n0,1.0,0,0.5\n", "step,epoch\n"},
      {"My run\nstep,epoch,a\n1,0,0.5\n", "step,epoch\n"},
      {"step,epoch,a\n1,0,0.5\nmean,,0.5\n", "step,epoch,a\n1,0,0.5\n"}};
  for (const auto& [saved, kept] : cases) {
    scratch.write(file, saved);
    ::testing::internal::CaptureStderr();
    const MetricsCsv csv(file, 5);
    const Path copy = copy_of(saved);
    EXPECT_THAT(::testing::internal::GetCapturedStderr(), ::testing::HasSubstr(copy.string()));
    EXPECT_EQ(read_file(copy, 1000), saved);
    EXPECT_EQ(text(), kept);
  }
}

TEST_F(MetricsFile, IsPutBackWhateverHappensToItDuringARun) {
  const std::string edited = "step,epoch,a\n1,0,9\n";
  const std::function<void()> mishaps[] = {
      [&] { remove(file); },
      [&] { replace_file(file, text()); },  // As `sed -i` does.
      [&] { replace_file(file, edited); },
      [&] { rename(file, scratch / "moved.csv"); },
      [&] { resize_file(file, 0); },
      [&] { scratch.write(file, edited + "a note\n"); },
  };
  for (const auto& mishap : mishaps) {
    for (const bool writes_again : {false, true}) {
      MetricsCsv csv(file, 0);
      csv.write(1, 0, {{"a", 1}});
      mishap();
      if (writes_again) csv.write(2, 0, {{"a", 2}});
      csv.sync();
      EXPECT_EQ(text(), std::string("step,epoch,a\n1,0,1\n") + (writes_again ? "2,0,2\n" : ""))
          << &mishap - mishaps;
    }
  }
  EXPECT_EQ(read_file(copy_of(edited), 1000), edited);
}

TEST_F(MetricsFile, KeepsNamesAsText) {
  const std::map<std::string, double> values = {{"'x", 1},        {"=1+1", 2},  {"@a", 3},
                                                {"a,\"b\"\n", 4}, {"epoch", 5}, {"z\xff", 6}};
  MetricsCsv(file, 0).write(1, 0, values);
  MetricsCsv(file, 1).write(2, 0, values);
  EXPECT_EQ(text(),
            "step,epoch,''x,'=1+1,'@a,\"a,\"\"b\"\"\n\",'epoch,z?\n"
            "1,0,1,2,3,4,5,6\n2,0,1,2,3,4,5,6\n");
}

TEST_F(MetricsFile, AnyNameAndNumberSurviveAResume) {
  EXPECT_TRUE(rc::check([&](const std::string& name, double value) {
    MetricsCsv(file, 0).write(1, 0, {{name, value}});
    const std::string before = text();
    MetricsCsv(file, 1).write(1, 0, {{name, value}});
    RC_ASSERT(text() == before);
    RC_ASSERT(parse_double(before.substr(before.rfind(',') + 1)).value() == value);
  }));
}

TEST_F(MetricsFile, StaysWholeWhenAWriteDoesNotFit) {
  MetricsCsv csv(file, 0);
  csv.write(1, 0, {{"a", 1}});
  const std::string before = text();
  rlimit usual{};
  ASSERT_EQ(::getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit small{.rlim_cur = before.size() + 3, .rlim_max = usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  for (const int step : {1, 2}) {
    ASSERT_EQ(::setrlimit(RLIMIT_FSIZE, &small), 0);
    EXPECT_THROW(csv.write(step, 0, {{"a", 0.123456}}), Error);
    ASSERT_EQ(::setrlimit(RLIMIT_FSIZE, &usual), 0);
    EXPECT_EQ(text(), before);
    csv.write(1, 0, {{"a", 1}});
  }
  (void)std::signal(SIGXFSZ, handler);
  csv.write(2, 0, {{"a", 2}});
  EXPECT_EQ(text(), before + "2,0,2\n");
}

TEST_F(MetricsFile, SyncsWhileAnotherThreadWrites) {
  MetricsCsv csv(file, 0);
  const std::jthread syncer([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) csv.sync();
  });
  for (int step = 0; step < 300; ++step) csv.write(step, 0, {{std::to_string(step / 100), step}});
  EXPECT_EQ(split(trim(text()), '\n').size(), 301U);
  EXPECT_THAT(text(), ::testing::EndsWith("\n299,0,,,299\n"));
}

}  // namespace
}  // namespace lockstep::testing
