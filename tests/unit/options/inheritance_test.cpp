#include "options/inheritance.h"

#include "parsing.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pair;

/// What a resume with these arguments takes from a record that holds `values`.
SettingValues inherited(SettingValues values, const Arguments& arguments = {},
                        TrainerOptions in_code = {}) {
  Flags flags;
  const TrainerOptions options = parse(arguments, flags, std::move(in_code));
  return choose_inherited({.has_checkpoint = true, .values = std::move(values)}, options, flags);
}

TEST(Inheritance, TheRecordBeatsTheLibrarysDefaultsAndNothingThatIsGiven) {
  const SettingValues record{{"save-top-k", "-1"}};
  EXPECT_EQ(inherited(record), record);
  EXPECT_THAT(inherited(record, {"--save-top-k", "1"}), IsEmpty());  // The default, but typed.
  EXPECT_THAT(inherited(record, {}, {.save_top_k = 3}), IsEmpty());
  EXPECT_THAT(inherited({{"save-top-k", "1"}}), IsEmpty());
}

TEST(Inheritance, LeavesWhatDescribesOneStart) {
  EXPECT_THAT(inherited({{"devices", "8"},
                         {"ckpt-path", R"("a")"},
                         {"accept-change", R"("seed")"},
                         {"no-such-flag", "1"}}),
              IsEmpty());
}

TEST(Inheritance, OneOfAPairThatIsGivenLiftsTheOther) {
  EXPECT_THAT(inherited({{"max-steps", "9"}}), ElementsAre(Pair("max-steps", "9")));
  EXPECT_THAT(inherited({{"max-steps", "9"}}, {"--max-epochs", "2"}), IsEmpty());
  EXPECT_THAT(inherited({{"global-batch-size", "32"}}, {"--batch-size", "8"}), IsEmpty());
  const SettingValues ranked{{"monitor", R"("score")"}, {"monitor-mode", R"("max")"}};
  EXPECT_EQ(inherited(ranked), ranked);
  EXPECT_THAT(inherited(ranked, {"--monitor", "score"}), ElementsAre(*ranked.rbegin()));
  EXPECT_THAT(inherited(ranked, {"--monitor", "val_loss"}), IsEmpty());
}

TEST(Inheritance, ThreadsAreKeptOnlyWhereTheBitsDependOnThem) {
  EXPECT_THAT(inherited({{"threads", "3"}}), IsEmpty());
  const SettingValues exact{{"deterministic", "true"}, {"threads", "3"}};
  EXPECT_EQ(inherited(exact), exact);
}

TEST(Inheritance, AValueThatLeftTheCodeIsAChangeAndNotAnOmission) {
  Flags flags;
  const TrainerOptions then = parse({"--precision", "bf16-mixed"}, flags, {.gradient_clip_val = 1});
  const RecordedSettings record{
      true, {{"gradient-clip-val", "1.0"}}, settings_in_code(then, flags)};
  EXPECT_THAT(record.set_in_code, ElementsAre("gradient-clip-val"));
  EXPECT_THAT(choose_inherited(record, parse({}, flags), flags), IsEmpty());
}

TEST(Inheritance, AProgramsFlagsTakePartIfItAsksButNeverASecret) {
  double rate = 0.1;
  std::string token;
  std::string recipe = "old";
  Flags flags;
  flags.add("rate", rate, "");
  flags.add("api-token", token, "");
  flags.add("recipe", recipe, "");
  TrainerOptions options = parse({}, flags);
  recipe = "new";  // The record is from before there was such a flag.
  const RecordedSettings record{true, {{"rate", "0.5"}, {"api-token", R"("***")"}}};
  EXPECT_THAT(choose_inherited(record, options, flags), IsEmpty());

  flags.inherit_on_resume();
  EXPECT_THAT(apply_inherited(choose_inherited(record, options, flags), options, flags),
              ::testing::UnorderedElementsAre("--rate 0.5", "--recipe old"));
  EXPECT_EQ(std::tie(rate, token, recipe), std::make_tuple(0.5, "", "old"));
}

TEST(Inheritance, EveryRecordedValueCanBeAppliedAgain) {
  const Settings then = record_settings(
      parse({"--limit-train-batches", "1", "--limit-val-batches", "0.5", "--timeout", "90s",
             "--monitor", "my loss", "--max-epochs", "3", "--init-weights", "a b.pt"}),
      nullptr);
  SettingValues values;
  for (const auto& [name, setting] : then) values[name] = setting.json;
  TrainerOptions options{.max_steps = 5};
  apply_inherited(values, options, Flags());
  for (const auto& [name, setting] : record_settings(options, nullptr)) {
    EXPECT_EQ(setting.json, values.at(name)) << name;
  }
}

TEST(Inheritance, RefusesARecordedValueThatItsFlagDoesNotTake) {
  TrainerOptions options;
  EXPECT_THAT(refusal_of([&] { apply_inherited({{"keep-last", R"("x")"}}, options, Flags()); }),
              ::testing::HasSubstr("the run's recorded --keep-last"));
}

}  // namespace
}  // namespace lockstep::testing
