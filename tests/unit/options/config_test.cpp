#include <rapidcheck.h>

#include "options/config_file.h"
#include "parsing.h"
#include "support/scratch.h"

namespace lockstep::testing {
namespace {

using ::testing::HasSubstr;

TrainerOptions configured(const std::string& text, Arguments more = {},
                          TrainerOptions defaults = {}, const char* name = "run.yaml") {
  const Scratch scratch;
  more.insert(more.end(), {"--config", scratch.write(name, text)});
  return parse(more, std::move(defaults));
}

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const unsigned unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8U : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8U);
  }
  return bytes;
}

TEST(Config, ReadsFilesAsPeopleSaveThem) {
  const std::string texts[] = {"seed: 7\nmonitor: é€😀\n",
                               "\xEF\xBB\xBFSeed: 7\r\nMONITOR: é€😀\r\n\r\n",
                               "# caf\xE9\n---\n--seed:\t'7'  # lucky\nmonitor: \"é€😀\"\n---\n",
                               "max_steps: &n 7\nseed: *n\nmonitor: |-\n  é€😀\n",
                               "{seed: 7, monitor: é€😀}",
                               "{\n\t\"seed\":7,\n\t\"monitor\":\t\"\\u00e9\\u20ac😀\"\n}\n",
                               utf16(u"\uFEFFseed: 7\r\nmonitor: é€😀\r\n", false),
                               utf16(u"\uFEFF{\"seed\": 7, \"monitor\": \"é€😀\"}", true),
                               utf16(u"seed: 7\nmonitor: é€😀", false)};
  for (const std::string& text : texts) {
    const TrainerOptions options = configured(text);
    EXPECT_EQ(options.seed, 7) << text;
    EXPECT_EQ(options.monitor, "é€😀") << text;
  }
}

TEST(Config, KeepsTheMeaningOfValues) {
  const auto options = configured(
      R"({"limit_val_batches": 1, "limit_test_batches": 1.0, "requeue_signal": ["hup", "URG"],
          "shuffle": false, "max_epochs": null, "min_steps": null})",
      {}, {.max_epochs = 5, .min_steps = 3});
  EXPECT_EQ(options.limit_val_batches, BatchLimit(std::int64_t{1}));
  EXPECT_EQ(options.limit_test_batches, BatchLimit(1.0));
  EXPECT_EQ(options.requeue_signal, "HUP,URG");
  EXPECT_FALSE(options.shuffle);
  EXPECT_EQ(options.max_epochs, std::nullopt);
  EXPECT_EQ(options.min_steps, 3);
  EXPECT_EQ(configured("# nothing yet\n", {}, {.seed = 4}).seed, 4);
}

TEST(Config, GivesWayToLaterFilesAndToTheCommandLine) {
  const Scratch scratch;
  const auto options = configured("seed: 1\nbatch_size: 4\nmax_epochs: 2\n",
                                  {"--seed=2", "--global-batch-size=8", "--max-steps=9", "--config",
                                   scratch.write("base.yaml", "max_epochs: 1\nthreads: 3\n")});
  EXPECT_EQ(options.seed, 2);
  EXPECT_EQ(options.batch_size, std::nullopt);
  EXPECT_EQ(options.global_batch_size, 8);
  EXPECT_EQ(options.max_epochs, 2);
  EXPECT_EQ(options.threads, 3);
}

TEST(Config, NamesTheFileAndLineOfAFault) {
  const std::pair<std::string, const char*> cases[] = {
      {"seed: 1\nmax_epoch: 2\n", "run.yaml:2: unknown setting 'max_epoch'"},
      {"maxEpochs: 2\n", "did you mean max-epochs?"},
      {"\r\n\r\nseed: x\r\n", "run.yaml:3: seed must be a whole number, not 'x'"},
      {"{\n\"seed\": 1,\n\"devices\": 0\n}", "run.yaml:3: devices must be at least 1"},
      {"max_steps: 1\nMax-Steps: 2\n", "run.yaml:2: 'Max-Steps' was already set on line 1"},
      {"{\"seed\": 1,\n\"seed\": 2}", "run.yaml:2: 'seed' was already set on line 1"},
      {"trainer:\n  seed: 1\n", "run.yaml:1: 'trainer' must hold one value"},
      {"- seed\n", "run.yaml:1: expected a name and its value"},
      {"seed=1\n", "run.yaml:1: expected a name and its value"},
      {"seed: 1\n---\nseed: 2\n", "run.yaml:2: a second document"},
      {"seed: 1\nmonitor: \"a\nthreads: 1\n", "run.yaml:2: a quote is never closed"},
      {utf16(u"\uFEFFmonitor: 'a\r\nseed: 1\r\n", false), "run.yaml:1: a quote is never closed"},
      {"seed: 7\rmonitor: a\r", "run.yaml:1: its lines end with a carriage return alone"},
      {"seed:\u00A07\nmonitor:\u00A0a\n", "has a no-break space"},
      {"seed: 7\nmonitor: a\u00A0\n", "run.yaml:2: 'a\u00A0' has a no-break space"},
      {"seed: 7\nmonitor: caf\xE9\n", R"(run.yaml:2: 'caf\xe9' is not UTF-8)"},
      {"{\n\"monitor\": \"\\ud83d\\ude00\"}", R"(run.yaml:2: an escape from \ud800)"},
      {"{\"seed\": 1", "run.yaml:1: not valid YAML or JSON"},
      {"{\"seed\": 1}\n{\"seed\": 2}", "run.yaml:2: a second document"},
      {"\n", "run.yaml is empty"},
      {",", "run.yaml:1: not valid YAML"},
      {"num_nodes: [2]\n", "not a list"},
      {"gradient_clip_val: .nan\n", "finite"},
      {"config: other.yaml\n", "give --config once for each file"},
      {"batch_size: 1\nglobal_batch_size: 2\n", "run.yaml:2: global_batch_size 2 were both given"},
      {"PK\x03\x04", "is not UTF-8 text"}};
  for (const auto& item : cases) {
    EXPECT_THAT(refusal_of([&] { configured(item.first); }), HasSubstr(item.second));
  }
  EXPECT_THAT(refusal_of([] { parse({"--config=missing.yaml"}); }),
              HasSubstr("cannot read missing.yaml"));
}

TEST(Config, RefusesWhatIsPastItsLimits) {
  const std::string deep = "{\"seed\": " + std::string(100000, '[');
  const std::pair<std::string, const char*> cases[] = {
      {std::string(options::kMaxConfigBytes + 1, '#'), "larger than the limit"},
      {deep + std::string(100000, ']') + "}", "nested too deep"},
      {"seed: " + std::string(100000, '['), "nested too deep"},
      {"a: &a [x, x]\nb: &b [*a, *a]\nc: [*b, *b]\n", "run.yaml:2: 'b' must hold one value"},
      {"a: &a " + std::string(100000, 'x') + "\nb: [*a, *a, *a]\n", "exceed the limit"}};
  for (const auto& item : cases) {
    EXPECT_THAT(refusal_of([&] { configured(item.first); }), HasSubstr(item.second));
  }
}

TEST(Config, ADamagedFileIsReadOrRefusedByName) {
  EXPECT_TRUE(rc::check([] {
    auto text = *rc::gen::element<std::string>("a: &x 1\nb: [*x, 'y']\nc: |\n  z\n",
                                               R"({"a": 1.5, "b": ["\u00e9", 2], "c": null})");
    for (int edits = *rc::gen::inRange(1, 5); edits > 0; --edits) {
      text[*rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, text.size()))] = *rc::gen::oneOf(
          rc::gen::arbitrary<char>(), rc::gen::elementOf(std::string("[]{},:?&*!|\"'\n\\%")));
    }
    const std::string message = refusal_of([&] { (void)options::parse_config(text, "file"); });
    RC_ASSERT(message == "(accepted)" || message.starts_with("file"));
  }));
}

}  // namespace
}  // namespace lockstep::testing
