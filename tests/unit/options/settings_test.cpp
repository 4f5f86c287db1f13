#include <rapidcheck.h>

#include <cmath>
#include <set>
#include <tuple>

#include "base/text.h"
#include "base/version.h"
#include "parsing.h"

namespace lockstep::testing {
namespace {

using ::testing::HasSubstr;

TEST(CommandLine, ReadsValuesAsPeopleTypeThem) {
  const std::tuple<const char*, const char*, const char*> cases[] = {
      {"--max_steps 7", "max-steps", "7"},
      {"--max-steps=1e3", "max-steps", "1000"},
      {"--max-steps 1 --Max-Steps 10_000", "max-steps", "10000"},
      {"--max-epochs -1", "max-epochs", "-1"},
      {"--seed 9223372036854775807", "seed", "9223372036854775807"},
      {"--seed 010", "seed", "10"},
      {"--seed 1 --seed None", "seed", "null"},
      {"--local-rank=1 --local_rank 0 --seed 2", "seed", "2"},
      {"--deterministic --seed 1", "deterministic", "true"},
      {"--deterministic Y", "deterministic", "true"},
      {"--shuffle OFF", "shuffle", "false"},
      {"--shuffle=0", "shuffle", "false"},
      {"--limit-val-batches 1", "limit-val-batches", "1"},
      {"--limit-val-batches 1.0", "limit-val-batches", "1.0"},
      {"--limit-val-batches 5.0", "limit-val-batches", "5"},
      {"--limit-val-batches .25", "limit-val-batches", "0.25"},
      {"--limit-val-batches 0", "limit-val-batches", "0"},
      {"--timeout 1.5", "timeout", "1.5"},
      {"--timeout 90s", "timeout", "90.0"},
      {"--timeout 10m", "timeout", "600.0"},
      {"--timeout 2H", "timeout", "7200.0"},
      {"--max-time 01:02:03", "max-time", "3723.0"},
      {"--max-time 1:01:02:03", "max-time", "90123.0"},
      {"--max-time 1-01:02:03", "max-time", "90123.0"},
      {"--grace-period 0", "grace-period", "0.0"},
      {"--fast-dev-run", "fast-dev-run", "1"},
      {"--fast-dev-run True", "fast-dev-run", "1"},
      {"--fast-dev-run 7", "fast-dev-run", "7"},
      {"--fast-dev-run no", "fast-dev-run", "0"},
      {"--devices 2 --devices auto", "devices", "null"},
      {"--devices -1", "devices", "null"},
      {"--num-workers -1", "num-workers", "-1"},
      {"--gradient-clip-val 0", "gradient-clip-val", "null"},
      {"--backend Gloo", "backend", R"("gloo")"},
      {"--precision 32-true", "precision", R"("32")"},
      {"--logger MLflow,csv,mlflow", "logger", R"("mlflow,csv")"},
      {"--logger false", "logger", R"("none")"},
      {"--requeue-signal SIGterm,usr1,TERM", "requeue-signal", R"("TERM,USR1")"},
      {"--requeue-signal NONE", "requeue-signal", R"("none")"},
      {"--monitor=a=\"b\"", "monitor", R"("a=\"b\"")"},
      {"--monitor \xff", "monitor", "\"\xEF\xBF\xBD\""}};
  for (const auto& [line, name, json] : cases) {
    EXPECT_EQ(record_settings(parse(split(line, ' ')), nullptr).at(name).json, json) << line;
  }
}

TEST(CommandLine, NamesTheCauseOfARefusal) {
  const std::pair<const char*, const char*> cases[] = {
      {"--max-epoch 3", "unknown flag '--max-epoch'\n  fix: did you mean --max-epochs?"},
      {"--nodes 3", "did you mean --num-nodes?"},
      {"--workers 3", "did you mean --num-workers?"},
      {"-devices 2", "did you mean --devices?"},
      {"—devices 2", "did you mean --devices?"},
      {"--confg a", "did you mean --config?"},
      {"--seed 1 2", "unexpected argument '2'"},
      {"-- --seed 1", "unexpected argument '--seed' after --"},
      {"--seed", "--seed needs a value"},
      {"--run-dir --seed 1", "--run-dir needs a value"},
      {"--seed -1", "--seed must be at least 0, not '-1'"},
      {"--seed=", "must be a whole number, not ''"},
      {"--seed 1.5", "must be a whole number"},
      {"--seed 9223372036854775808", "must be a whole number"},
      {"--max-restarts 4294967297", "at most 2147483647"},
      {"--devices 0", "at least 1"},
      {"--batch-size 1,000", "must be a whole number"},
      {"--gradient-clip-val nan", "must be a finite number"},
      {"--timeout inf", "must be a duration"},
      {"--timeout 1e308d", "must be a duration"},
      {"--timeout 0", "above 0 seconds"},
      {"--timeout 10:30", "must be a duration"},
      {"--timeout -1:00:00", "must be a duration"},
      {"--timeout 500ms", "must be a duration"},
      {"--shuffle maybe", "true or false, not 'maybe'"},
      {"--limit-val-batches 1.5", "a fraction from 0.0 to 1.0"},
      {"--limit-val-batches -1", "a fraction from 0.0 to 1.0"},
      {"--val-check-interval 0", "above 0"},
      {"--val-check-interval 0.0", "above 0"},
      {"--check-val-every-n-epoch 0", "is the fraction 1.0"},
      {"--backend glo", "did you mean gloo?"},
      {"--accelerator cpu --backend NCCL", "needs GPUs"},
      {"--precision 64", "one of 32, bf16-mixed, 16-mixed"},
      {"--requeue-signal USR1,KILL", "the signal 'KILL'"},
      {"--requeue-signal=", "the signal ''"},
      {"--strategy a\nb", R"('a\x0ab')"},
      {"--batch-size 4 --global-batch-size 8", "--batch-size 4 and --global-batch-size 8"},
      {"--deterministic --benchmark", "chooses kernels by their timing"},
      {"--deterministic --batch-size 4", "fix: give --global-batch-size"},
      {"--global-batch-size 2 --accumulate-grad-batches 3", "too small"}};
  for (const auto& item : cases) {
    EXPECT_THAT(refusal_of([&] { parse(split(item.first, ' ')); }), HasSubstr(item.second));
  }
}

TEST(CommandLine, OneLimitLiftsTheProgramsOther) {
  EXPECT_EQ(parse({"--max-steps", "9"}, {.max_epochs = 5}).max_epochs, std::nullopt);
  EXPECT_EQ(parse({"--max-steps", "-1"}, {.max_epochs = 5}).max_epochs, 5);
  EXPECT_EQ(parse({"--max-epochs", "2"}, {.max_steps = 5}).max_steps, std::nullopt);
  const auto both = parse({"--max-steps", "9", "--max-epochs", "2"}, {.max_epochs = 5});
  EXPECT_EQ(both.max_steps, 9);
  EXPECT_EQ(both.max_epochs, 2);
}

TEST(CommandLine, OneBatchSizeReplacesTheProgramsOther) {
  const auto per_rank = parse({"--batch-size", "4"}, {.global_batch_size = 32});
  EXPECT_EQ(per_rank.batch_size, 4);
  EXPECT_EQ(per_rank.global_batch_size, std::nullopt);
  EXPECT_EQ(parse({"--deterministic", "--global-batch-size", "8"}, {.batch_size = 4}).batch_size,
            std::nullopt);
}

TEST(CommandLine, RespellsAndChecksTheProgramsValues) {
  const auto options = parse({}, {.limit_val_batches = 5.0, .requeue_signal = "sigusr2"});
  EXPECT_EQ(options.limit_val_batches, BatchLimit(std::int64_t{5}));
  EXPECT_EQ(options.requeue_signal, "USR2");
  EXPECT_THAT(refusal_of([] { parse({}, {.keep_last = 0}); }), HasSubstr("keep_last must be"));
}

TEST(CommandLine, AnswersBeforeItComplains) {
  Flags flags;
  EXPECT_EQ(answer({"--nonsense", "--version"}, flags), "lockstep " + version() + "\n");
  EXPECT_THAT(answer({"--seed", "x", "-h"}, flags, {.max_epochs = 5}), HasSubstr("(default: 5)"));
}

TEST(CommandLine, AnyValueIsRefusedOrGivesValidOptions) {
  std::vector<std::string> names;
  for (const auto& entry : record_settings({}, nullptr)) names.push_back(entry.first);
  EXPECT_TRUE(rc::check([&] {
    const auto text = rc::gen::container<std::string>(rc::gen::elementOf(std::string("019.-:e_m")));
    const std::string word = "--" + *rc::gen::elementOf(names) + "=" + *rc::gen::scale(0.08, text);
    TrainerOptions options;
    if (refusal_of([&] { options = parse({word}); }) != "(accepted)") return;
    RC_ASSERT(refusal_of([&] { check_options(options); }) == "(accepted)");
  }));
}

TEST(CheckOptions, RefusesWhatTheCommandLineWould) {
  EXPECT_NO_THROW(check_options({}));
  const std::pair<TrainerOptions, const char*> cases[] = {
      {{.batch_size = 0}, "batch_size must be at least 1"},
      {{.batch_size = 2, .global_batch_size = 4}, "both set"},
      {{.limit_val_batches = 5.0}, "set it to 5"},
      {{.gradient_clip_val = std::nan("")}, "finite"},
      {{.devices = -1}, "leave it unset"},
      {{.accelerator = "cpu", .backend = "nccl"}, "needs GPUs"}};
  for (const auto& item : cases) {
    EXPECT_THAT(refusal_of([&] { check_options(item.first); }), HasSubstr(item.second));
  }
}

TEST(RecordSettings, MarksWhatShapesTraining) {
  std::set<std::string> shaping;
  for (const auto& [name, setting] : record_settings({}, nullptr)) {
    if (setting.shapes_training) shaping.insert(name);
    EXPECT_FALSE(setting.from_program) << name;
  }
  EXPECT_THAT(shaping, ::testing::ElementsAre(
                           "accumulate-grad-batches", "deterministic", "drop-last",
                           "gradient-clip-algorithm", "gradient-clip-val", "gradient-compression",
                           "limit-train-batches", "matmul-precision", "overfit-batches",
                           "precision", "shuffle", "sync-batchnorm"));
}

}  // namespace
}  // namespace lockstep::testing
