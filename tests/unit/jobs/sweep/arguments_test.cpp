#include "jobs/sweep/configs.h"
#include "jobs/sweep/plans.h"
#include "jobs/sweep/search/switches.h"

namespace lockstep::sweep {
namespace {

TEST(TrialArguments, NoValueLooksLikeAFlag) {
  const Plan plan = plan_of({"a=-5e-05,-1E3,-2,-0.50,-1.,-O2,-inf,1e-05"});
  std::vector<std::string> words;
  for (std::size_t trial = 0; trial < plan.trials.size(); ++trial) {
    words.push_back(plan.arguments(trial).back());
  }
  EXPECT_THAT(words, ElementsAre("-0.00005", "-1000.0", "-2", "-0.50", "-1.0", "--a=-O2",
                                 "--a=-inf", "1e-05"));
}

TEST(TrialArguments, ASwitchTakesNoValueAlsoOnceStored) {
  const Scratch scratch;
  Plan plan = plan_of({"a=no,yes", "b=false,true"}, scratch.path());
  plan.parameters[0].form = FlagForm::kSwitch;
  plan.parameters[1].form = FlagForm::kNegatable;
  write_plan(plan);
  EXPECT_THAT(read_plan(plan.root).arguments(0), ElementsAre("--no-b"));
  EXPECT_THAT(read_plan(plan.root).arguments(3), ElementsAre("--a", "--b"));
}

TEST(DeclaredForm, IsReadFromThePythonSource) {
  const char* const source = R"py(
parser.add_argument("--typed", type=str2bool, help="it's not (store_true")
parser.add_argument(
    '-a', '--amp',  # don't (ever)
    action = "store_true")
# parser.add_argument("--typed", action="store_true")
group.add_argument("--ema", action=argparse.BooleanOptionalAction)
@click.option("--fast", is_flag=True)
@click.option("--shout/--no-shout")
)py";
  const std::pair<const char*, FlagForm> cases[] = {
      {"typed", FlagForm::kValue},   {"amp", FlagForm::kSwitch},  {"am", FlagForm::kValue},
      {"ema", FlagForm::kNegatable}, {"fast", FlagForm::kSwitch}, {"shout", FlagForm::kNegatable}};
  for (const auto& [name, form] : cases) EXPECT_EQ(declared_form(source, name), form) << name;
}

TEST(FindConfigs, FollowsFlagsNamesAndIncludes) {
  const Scratch scratch;
  scratch.write("a.json", R"({"extends": "sub/base.json", "save_to": "other.json"})");
  scratch.write("sub/base.json", R"({"include": "../a.json", "data": "data.yaml"})");
  for (const char* name : {"sub/data.yaml", "other.json", "args.txt", "my fit.yml"}) {
    scratch.write(name, "");
  }
  const Job job{.on = "azureml",
                .inputs = {"c=" + (scratch.path() / "args.txt").string()},
                .azureml = {.code = scratch.path()}};
  const std::vector<std::string> nested{"a.json", "base.json", "data.yaml"};
  const std::pair<std::vector<std::string>, std::vector<std::string>> cases[] = {
      {{"--config", "a.json"}, nested},
      {{"--model_config=a.json"}, nested},
      {{"--params", "a.json"}, nested},
      {{"sh", "-c", "fit --cfg 'a.json' \"$@\""}, nested},
      {{"@args.txt", "my fit.yml"}, {"args.txt", "my fit.yml"}},
      {{"--config", "${{inputs.c}}"}, {"args.txt"}},
      {{"--labels", "other.json", "--output", "my fit.yml", "--config", "sub"}, {}}};
  for (const auto& [words, expected] : cases) {
    std::vector<std::string> names;
    for (const auto& entry : find_configs(words, job))
      names.push_back(Path(entry.first).filename());
    EXPECT_EQ(names, expected) << words.front();
  }
}

}  // namespace
}  // namespace lockstep::sweep
