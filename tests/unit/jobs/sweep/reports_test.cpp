#include "jobs/sweep/trials/reports.h"

#include <rapidcheck.h>

#include "jobs/sweep/plans.h"
#include "jobs/sweep/trials/line_reader.h"
#include "jobs/sweep/trials/printed.h"

namespace lockstep::sweep {
namespace {

std::vector<double> values_of(const Reports& reports) {
  std::vector<double> values;
  for (const Report& report : reports.all()) values.push_back(report.value);
  return values;
}

TEST(PrintedNumber, ReadsTheUsualWaysToPrint) {
  for (const char* line :
       {"loss=0.5", "epoch 3, loss: 0.5, acc: 0.9", "loss 5e-1", R"({"loss": 0.5})", "loss = .5.",
        "{'loss': tensor(0.5000, grad_fn=<Mean>)}", "val_loss=9 loss=np.float64(0.5)",
        "\x1b[32mloss\x1b[0m=0.5\r", "loss=9\rloss=0.5", "[rank 0] loss\t+0.5%"}) {
    EXPECT_EQ(printed_number(as_shown(line), "loss"), 0.5) << line;
  }
  EXPECT_TRUE(std::isnan(printed_number("loss: nan", "loss").value_or(0)));
}

TEST(PrintedNumber, PassesOverWhatOnlyLooksLikeIt) {
  for (const char* line :
       {"val_loss=1", "loss2=1", "loss_sum=1", "train/loss=1", "--loss 1", "loss=0,5", "loss 3/10",
        "loss information", "loss", "loss=", "loss=1st"}) {
    EXPECT_EQ(printed_number(line, "loss"), std::nullopt) << line;
  }
}

TEST(ErrorLine, PreferTheProgramsErrorToTheLaunchers) {
  ErrorLine words;
  for (const char* line : {"Traceback (most recent call last):", "ValueError: no data", "",
                           "srun: error: node1: task 0: Exited with exit code 1", "closing"}) {
    words.add_line(line);
  }
  EXPECT_EQ(words.text(), "ValueError: no data");
}

TEST(Reports, ForgetWhatARestartedProgramLost) {
  Reports reports("/none", "loss");
  for (const char* line : {"step=10 loss=3", "step=20 loss=2", "step=30 loss=9"})
    reports.add_line(line);
  reports.restart();
  reports.add_line("step=30 loss=1");
  EXPECT_THAT(values_of(reports), ElementsAre(3, 2, 1));
  reports.restart();
  reports.add_line("loss=7");
  EXPECT_THAT(values_of(reports), ElementsAre(7));
}

TEST(Reports, PreferFilesToOutput) {
  const Scratch run;
  Reports reports(run.path(), "loss");
  reports.add_line("loss=9");
  run.write("metrics.csv", "step,epoch,lr,loss\n1,0,0.1,\n2,0,0.1,4\n3,0,0.1,3\n4,0,0.1,2");
  reports.refresh();
  EXPECT_THAT(values_of(reports), ElementsAre(4, 3));
  run.write("summary.json", R"({"step": "x", "metrics": [)");
  EXPECT_EQ(reports.ending().result->value, 3);
  run.write("metrics.json", R"({"loss": 2.5})");
  EXPECT_EQ(reports.ending().result->value, 2.5);
  run.write("summary.json", R"({"step": 5, "metrics": {"loss": 2}})");
  EXPECT_EQ(reports.ending().result->value, 2);
  EXPECT_EQ(reports.ending().result->step, 5);
}

TEST(LineReader, GivesTheSameLinesHoweverTheyAreWritten) {
  EXPECT_TRUE(rc::check([](const std::vector<std::uint8_t>& sizes) {
    const Scratch scratch;
    const std::string text = "one\n\ntwo and more\nthree";
    LineReader reader(scratch / "log");
    std::string heard;
    const auto on_line = [&](std::string_view line) { heard.append(line) += '|'; };
    std::size_t written = 0;
    for (std::size_t i = 0; i < std::min<std::size_t>(sizes.size(), 5); ++i) {
      reader.read(on_line);
      scratch.write("log", text.substr(0, written += sizes[i] % 7));
    }
    scratch.write("log", text);
    reader.read_to_end(on_line);
    RC_ASSERT(heard == "one||two and more|three|");
  }));
}

}  // namespace
}  // namespace lockstep::sweep
