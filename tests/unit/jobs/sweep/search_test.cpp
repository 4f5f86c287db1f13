#include "jobs/sweep/search/search.h"

#include <fmt/format.h>
#include <rapidcheck.h>

#include <set>

#include "base/text.h"
#include "jobs/sweep/plans.h"

namespace lockstep::sweep {
namespace {

TEST(Parameter, ReadsListsAndSpacedRanges) {
  const std::pair<const char*, Values> cases[] = {
      {"a=0.1, 0.20", {"0.1", "0.20"}},
      {"--a=x y, z", {"x y", " z"}},
      {R"(a=64\,32,c:\d)", {"64,32", R"(c:\d)"}},
      {"a=../up,k=v", {"../up", "k=v"}},
      {"a=0.0..0.3:4", {"0.0", "0.1", "0.2", "0.3"}},
      {"a=-0.1..0.2:4", {"-0.1", "0.0", "0.1", "0.2"}},
      {"a=1e-5..1e-2:log:4", {"1e-05", "0.0001", "0.001", "0.01"}},
      {"a=16..128:4:LOG", {"16", "32", "64", "128"}},
      {"a=1..3:9", {"1", "2", "3"}}};
  for (const auto& [text, values] : cases) EXPECT_EQ(space_of({text})[0].values, values) << text;
}

TEST(Parameter, NamesWhatIsWrong) {
  const std::pair<const char*, const char*> cases[] = {
      {"a", "has no values"},          {"a=", "has 0 values"},
      {"a=1,,2", "an empty value"},    {"a=0,1,0,2", "twice"},
      {"a b=1", "cannot be the name"}, {"run_dir=x", "chooses each trial's"},
      {"a=3..1", "lower number"},      {"a=0..1:log", "above 0"},
      {"a=1..x", "end at a number"},   {"a=0...5", "end at a number"},
      {"a=1..2,5", "end at a number"}, {"a=1..9:lin", "unknown part"},
      {"a=1..9:1", "2 to 10000"},      {"a=1.0..1.0000000000001", "too narrow"}};
  for (const auto& [text, fault] : cases) {
    EXPECT_THAT([&] { space_of({text}); }, ThrowsMessage<UsageError>(HasSubstr(fault))) << text;
  }
}

TEST(Parameter, AnyTextIsRefusedOrGivesValues) {
  EXPECT_TRUE(rc::check([] {
    const auto text = *rc::gen::container<std::string>(
        *rc::gen::inRange<std::size_t>(0, 9), rc::gen::elementOf(std::string("019...:,e-\\")));
    try {
      const auto trials = random_search(space_of({"a=" + text}), 5, 1);
      RC_ASSERT(!trials.empty() && !trials.back().at(0).empty());
    } catch (const UsageError& error) {
      RC_ASSERT(std::string(error.what()).starts_with("--param: "));
    }
  }));
}

TEST(GridSearch, VariesTheLastParameterFastest) {
  EXPECT_THAT(grid_search(space_of({"a=x,y", "b=-1..1"}), 5),
              ElementsAre(Values{"x", "-1"}, Values{"x", "0"}, Values{"x", "1"}, Values{"y", "-1"},
                          Values{"y", "0"}));
  EXPECT_EQ(grid_search(space_of({"a=x,y"}), 9).size(), 2);
}

TEST(GridSearch, NeverBuildsAHugeGrid) {
  std::vector<std::string> params;
  for (int i = 0; i < 40; ++i) params.push_back(fmt::format("p{}=1..4294967296", i));
  EXPECT_EQ(grid_search(space_of(params), 3).back().back(), "3");
  EXPECT_EQ(random_search(space_of(params), 3, 0).size(), 3);
  EXPECT_THAT([&] { (void)grid_search(space_of(params), std::nullopt); },
              ThrowsMessage<UsageError>(HasSubstr("--trials")));
  EXPECT_THROW((void)grid_search(space_of({"a=0.0..1.0"}), 3), UsageError);
}

TEST(RandomSearch, DrawsEveryPointOnceAndRepeatsForASeed) {
  EXPECT_TRUE(rc::check([](std::uint16_t seed) {
    const int top = *rc::gen::inRange(2, 40);
    const auto space = space_of({"a=x,y", fmt::format("b=1..{}:log", top)});
    const auto all = random_search(space, 1000, seed);
    RC_ASSERT(std::ssize(all) == 2 * top);
    RC_ASSERT(std::set(all.begin(), all.end()).size() == all.size());
    RC_ASSERT(random_search(space, 3, seed) == std::vector(all.begin(), all.begin() + 3));
  }));
  const auto space = space_of({"a=0.0..1.0"});
  EXPECT_NE(random_search(space, 3, 1), random_search(space, 3, 2));
}

TEST(RandomSearch, SpreadsALogRangeOverItsDecades) {
  std::map<int, int> decades;
  for (const Values& values : random_search(space_of({"a=1e-4..1:log"}), 4000, 0)) {
    ++decades[static_cast<int>(std::floor(std::log10(*parse_double(values[0]))))];
  }
  ASSERT_EQ(decades.size(), 4);
  for (const int decade : {-4, -3, -2, -1}) EXPECT_NEAR(decades[decade], 1000, 100);
}

TEST(Plan, SurvivesItsFile) {
  const Scratch scratch;
  Plan plan = plan_of({"a=it's\n$x,\"", "b=1..2"}, scratch.path());
  plan.halving = Halving{.first_rung = 4, .factor = 2};
  write_plan(plan);
  const Plan read = read_plan(scratch.path());
  EXPECT_EQ(read.parameters, plan.parameters);
  EXPECT_EQ(read.trials, plan.trials);
  EXPECT_EQ(read.halving, plan.halving);
}

TEST(Plan, KeepsTrialNumbersWhenItGrows) {
  const Plan grown = continue_plan(plan_of({"a=2,4"}), plan_of({"a=1..4"}), true);
  EXPECT_THAT(grown.trials, ElementsAre(Values{"2"}, Values{"4"}, Values{"1"}, Values{"3"}));
}

TEST(Plan, RefusesToMixResultsOfDifferentSweeps) {
  const Plan stored = plan_of({"a=1,2"});
  Plan other = stored;
  other.command.emplace_back("--fast");
  EXPECT_THAT([&] { (void)continue_plan(stored, other, true); },
              ThrowsMessage<UsageError>(HasSubstr("./fit --fast")));
  EXPECT_EQ(continue_plan(stored, other, false).command, other.command);
  EXPECT_THAT([&] { (void)continue_plan(stored, plan_of({"a=1,3"}), true); },
              ThrowsMessage<UsageError>(HasSubstr("trial 1 (--a 2)")));
  EXPECT_THROW((void)continue_plan(stored, plan_of({"b=1,2"}), false), UsageError);
}

}  // namespace
}  // namespace lockstep::sweep
