#include "run/files/summary.h"

#include <gmock/gmock.h>
#include <lockstep/flags.h>
#include <lockstep/options.h>

#include <cmath>

#include "support/scratch.h"

namespace lockstep::testing {
namespace {

using ::testing::HasSubstr;

TEST(Summary, HasTheDocumentedKeys) {
  const Scratch run;
  write_summary(run.path(), {.status = "finished",
                             .step = 20,
                             .epoch = 2,
                             .resumed_from_step = 10,
                             .seed = 7,
                             .world_size = 3,
                             .metrics = {{"val_loss", 0.25}},
                             .weights_sha256 = "ab",
                             .samples_per_second = 1.5});
  EXPECT_EQ(read_file(run / "summary.json", 1000), R"({
  "status": "finished",
  "step": 20,
  "epoch": 2,
  "world_size": 3,
  "resumed_from_step": 10,
  "seed": 7,
  "metrics": {
    "val_loss": 0.25
  },
  "weights_sha256": "ab",
  "samples_per_second": 1.5
}
)");
}

TEST(Summary, OfAFailedRunIsStillJson) {
  const Scratch run;
  write_summary(run.path(), {.status = "failed",
                             .metrics = {{"loss\xff", std::nan("")}},
                             .error = "bad\n\xff",
                             .samples_per_second = HUGE_VAL});
  const std::string text = read_file(run / "summary.json", 1000);
  EXPECT_THAT(text, HasSubstr("\"error\": \"bad\\n\uFFFD\""));
  EXPECT_THAT(text, HasSubstr("\"loss\uFFFD\": null"));
  EXPECT_THAT(text, HasSubstr("\"weights_sha256\": null"));
  EXPECT_THAT(text, HasSubstr("\"samples_per_second\": null"));
}

TEST(Hparams, ConfigureTheSameRunAgain) {
  const auto record = [](const std::vector<std::string>& arguments) {
    TrainerOptions options{.max_epochs = 5, .batch_size = 8};
    double rate = 0.1;
    Flags flags;
    flags.add("rate", rate, "");
    EXPECT_EQ(parse_command_line("program", arguments, options, flags), ParseOutcome::kRun);
    return record_settings(options, &flags);
  };
  const Scratch run;
  const Settings first = record({"--rate=0.30000000000000004", "--max-steps=9", "--max-time=1h",
                                 "--global-batch-size=6", "--limit-val-batches=1",
                                 "--seed=9007199254740993", "--monitor=null \"é\"\t\\"});
  write_hparams(run.path(), first);
  const Settings second = record({"--config", run / "hparams.json"});
  for (const auto& [name, setting] : first) EXPECT_EQ(second.at(name).json, setting.json) << name;
  EXPECT_EQ(second.at("max-epochs").json, "null");
  EXPECT_EQ(second.at("rate").json, "0.30000000000000004");
}

}  // namespace
}  // namespace lockstep::testing
