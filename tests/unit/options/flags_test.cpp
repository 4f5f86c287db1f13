#include "base/os/environment.h"
#include "base/text.h"
#include "options/command.h"
#include "parsing.h"

namespace lockstep::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

struct ProgramFlags : ::testing::Test {
  ProgramFlags() {
    flags.add("learning_rate", rate, "The step size").above(0).below(1);
    flags.add("arch", arch, "The network").choices({"mlp", "ResNet"}).group("Model");
    flags.add("width", width, "Units; 0: automatic").at_least(8).at_most(64).group("Model");
    flags.add("data", data, "The samples");
    flags.add("note", note, "Any text").may_change_on_resume();
    flags.add("json", json, "Print JSON");
  }
  double rate = 0.01;
  std::string arch = "mlp";
  int width = 0;
  std::filesystem::path data;
  std::optional<std::string> note;
  bool json = false;
  Flags flags{"Fits a line."};
};

TEST_F(ProgramFlags, SetTheirVariables) {
  parse(split("--learning-rate 1e-3 --arch resnet --data=~/x --note none --seed 1", ' '), flags);
  EXPECT_EQ(rate, 1e-3);
  EXPECT_EQ(arch, "ResNet");
  EXPECT_EQ(data, variable(current_environment(), "HOME") + "/x");
  EXPECT_EQ(note, "none");
  EXPECT_TRUE(flags.given("learning_rate"));
  EXPECT_TRUE(flags.given("seed"));
  EXPECT_FALSE(flags.given("width"));
  EXPECT_FALSE(flags.given("devices"));
  EXPECT_THROW((void)flags.given("wdth"), Error);
}

TEST_F(ProgramFlags, KeepToTheirBoundsOrTheirDefault) {
  for (const int allowed : {8, 64, 0}) {
    parse({"--width", std::to_string(allowed)}, flags);
    EXPECT_EQ(width, allowed);
  }
  EXPECT_THAT(refusal_of([&] { parse({"--width=7"}, flags); }), HasSubstr("at least 8"));
  EXPECT_THAT(refusal_of([&] { parse({"--width=65"}, flags); }), HasSubstr("at most 64"));
  EXPECT_THAT(refusal_of([&] { parse({"--learning-rate=0"}, flags); }), HasSubstr("above 0"));
  EXPECT_THAT(refusal_of([&] { parse({"--learning-rate=1"}, flags); }), HasSubstr("below 1"));
}

TEST_F(ProgramFlags, AreRecorded) {
  const Settings settings = record_settings({}, &flags);
  EXPECT_EQ(settings.at("learning-rate").json, "0.01");
  EXPECT_EQ(settings.at("note").json, "null");
  EXPECT_TRUE(settings.at("arch").from_program);
  EXPECT_TRUE(settings.at("arch").shapes_training);
  EXPECT_FALSE(settings.at("data").shapes_training);
  EXPECT_FALSE(settings.at("note").shapes_training);
}

TEST_F(ProgramFlags, ComeFirstInTheHelpByGroup) {
  EXPECT_THAT(answer({"--help"}, flags), ::testing::StartsWith(R"(Usage: program [FLAGS]

Fits a line.

Options:
  --learning-rate X                 The step size (default: 0.01)
  --data PATH                       The samples
  --note TEXT                       Any text
  --json                            Print JSON

Model:
  --arch mlp|ResNet                 The network (default: mlp)
  --width N                         Units; 0: automatic (default: 0)

How long to train:
)"));
}

TEST_F(ProgramFlags, MayNotClash) {
  EXPECT_THAT([&] { flags.add("learning-rate", rate, ""); },
              ThrowsMessage<Error>(HasSubstr("twice")));
  EXPECT_THAT([&] { flags.add("config", arch, ""); }, ThrowsMessage<Error>(HasSubstr("already")));
  EXPECT_THAT([&] { flags.add("a=b", arch, ""); }, ThrowsMessage<Error>(HasSubstr("cannot be")));
  flags.add("batch_size", width, "");
  EXPECT_THAT([&] { parse({}, flags); },
              ThrowsMessage<Error>(HasSubstr("--batch-size, which the Trainer already has")));
}

TEST_F(ProgramFlags, LeaveACommandsPositionalsAlone) {
  Arguments paths;
  EXPECT_EQ(parse_command("c", split("--json 0 --width 9 b -- --help", ' '), flags, &paths),
            ParseOutcome::kRun);
  EXPECT_TRUE(json);
  EXPECT_EQ(width, 9);
  EXPECT_EQ(paths, (Arguments{"0", "b", "--help"}));
}

TEST_F(ProgramFlags, AreAllThatACommandHas) {
  EXPECT_THAT(refusal_of([&] { (void)parse_command("c", {"--seed=1"}, flags); }),
              HasSubstr("unknown flag"));
  EXPECT_THAT(refusal_of([&] { (void)parse_command("c", {"path"}, flags); }),
              HasSubstr("unexpected argument 'path'"));
  flags.add("devices", width, "");
  EXPECT_EQ(parse_command("c", {"--devices", "3"}, flags), ParseOutcome::kRun);
  EXPECT_EQ(width, 3);
}

}  // namespace
}  // namespace lockstep::testing
