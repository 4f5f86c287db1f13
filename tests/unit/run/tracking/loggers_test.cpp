#include <gmock/gmock.h>
#include <lockstep/error.h>
#include <rapidcheck.h>

#include <cmath>

#include "base/secrets.h"
#include "run/loggers/event_file.h"
#include "run/loggers/provenance.h"
#include "run/mlflow/limits.h"
#include "run/mlflow/spool.h"
#include "support/scratch.h"

namespace lockstep {
namespace {

TEST(EventFile, HasThePublishedChecksum) {
  EXPECT_EQ(tensorboard::masked_crc("123456789"), 0xC78AB0E5);
}

TEST(EventFile, ReadsAWholeRecordAndNoTornOrDamagedOne) {
  EXPECT_TRUE(rc::check([](std::int64_t step, float value, std::size_t place) {
    const tensorboard::Scalars scalars{{"a", value}, {"zero", 0}};
    std::string whole = tensorboard::scalars_record(1, step, scalars);
    std::string_view bytes = whole;
    const auto record = tensorboard::take_record(bytes);
    RC_ASSERT(record && bytes.empty() && record->step == step && record->scalars == scalars);
    bytes = std::string_view(whole).substr(0, place % whole.size());
    RC_ASSERT(!tensorboard::take_record(bytes));
    whole[place % whole.size()] ^= 1;
    bytes = whole;
    RC_ASSERT(!tensorboard::take_record(bytes));
  }));
}

TEST(MlflowKeys, AreLegalAndDistinct) {
  const auto name =
      rc::gen::container<std::string>(rc::gen::elementOf(std::string("a./@_\xC3\xA9")));
  EXPECT_TRUE(rc::check([&] {
    mlflow::Keys keys;
    std::set<std::string> seen;
    for (const std::string& one : *rc::gen::container<std::set<std::string>>(name)) {
      const std::string key = mlflow::assign_key(keys, one, 8);
      RC_ASSERT(seen.insert(key).second);
      RC_ASSERT(mlflow::cut_to(key, 8) == key && Path(key).lexically_normal().string() == key);
      RC_ASSERT(!key.starts_with('/') && !key.starts_with("..") && !key.ends_with('/'));
      RC_ASSERT(!key.empty() && key != "." && key.find_first_of("@?") == std::string::npos);
    }
  }));
  EXPECT_EQ(mlflow::legal_key("val/top 5.acc-é", 250), "val/top 5.acc-é");
}

TEST(MlflowServer, ComesFromTheEnvironment) {
  const auto server = [](const std::string& uri, Environment env = {}) {
    env[mlflow::kUriVariable] = uri;
    return mlflow::server_from(env);
  };
  EXPECT_FALSE(server(" "));
  EXPECT_EQ(server("HTTP://h:5000/prefix//\r\n")->base, "http://h:5000/prefix");
  EXPECT_EQ(server("azureml://h/mlflow/v1.0/w?x=1")->base, "https://h/mlflow/v1.0/w");
  EXPECT_EQ(server("https://me:a/b@c@h/")->uri, "https://h");
  EXPECT_EQ(server("https://me:a/b@c@h/")->credentials.password, "a/b@c");
  EXPECT_EQ(server("https://h:5000/user/a@b/proxy")->uri, "https://h:5000/user/a@b/proxy");
  const Environment basic{{"MLFLOW_TRACKING_USERNAME", "u"}, {"MLFLOW_TRACKING_PASSWORD", "p"}};
  EXPECT_EQ(server("https://me:x@h", basic)->credentials.user, "u");
  for (const char* other : {"./mlruns", "sqlite:///a.db", "databricks", "http://"}) {
    EXPECT_THROW(server(other), UsageError) << other;
  }
}

TEST(MlflowSpool, GivesEveryWholeEntryOnce) {
  const testing::Scratch scratch;
  const mlflow::Spool spool(scratch.path());
  spool.save_state({});
  for (std::int64_t step = 0; step < 1200; ++step) {
    if (step == 7) std::ofstream(scratch / "mlflow/entries.jsonl", std::ios::app) << R"({"st)";
    spool.append(mlflow::Measured{.step = step, .metrics = {{"a", 0.1}, {"b", -INFINITY}}});
  }
  EXPECT_EQ(spool.read(0).entries.size(), 500);
  std::int64_t next = 0;
  spool.for_each(0, [&](const mlflow::Entry& entry) {
    EXPECT_EQ(std::get<mlflow::Measured>(entry).step, next++);
    EXPECT_EQ(std::get<mlflow::Measured>(entry).metrics, (Metrics{{"a", 0.1}, {"b", -INFINITY}}));
  });
  EXPECT_EQ(next, 1200);
}

TEST(Redaction, HidesSecretsAndNothingElse) {
  const std::pair<std::string, std::string> cases[] = {
      {"--db=postgres://me:p@ss/w@h/x", "--db=postgres://***@h/x"},
      {"https://ghp_abc@h/r.git,s3://k:s@b", "https://***@h/r.git,s3://***@b"},
      {"https://h/c?sv=1&sig=abc", "https://h/c?sv=1&sig=***"},
      {"https://h:80/a@b", "https://h:80/a@b"},
      {"--API_KEY=abc", "--API_KEY=***"},
      {"--pad-token=0", "--pad-token=0"},
      {"--tokenizer=bpe", "--tokenizer=bpe"}};
  for (const auto& [word, shown] : cases) EXPECT_EQ(redact_command_line({word}).front(), shown);
  EXPECT_THAT(redact_command_line({"--hf-token", "abc", "next"}),
              ::testing::ElementsAre("--hf-token", "***", "next"));
  EXPECT_TRUE(rc::check([](std::string text) {
    std::erase(text, '@');
    std::erase(text, '=');
    RC_ASSERT(redact("name", text + "://" + text) == text + "://" + text);
  }));
}

TEST(GitCommit, IsFoundFromAWorktreeWithPackedBranches) {
  const testing::Scratch scratch;
  scratch.write("main/.git/packed-refs", "# sorted\n111 refs/heads/a/b\nabc123 refs/heads/b\n");
  scratch.write("main/.git/worktrees/w/HEAD", "ref: refs/heads/b\n");
  scratch.write("main/.git/worktrees/w/commondir", "../..\n");
  scratch.write("w/.git", "gitdir: ../main/.git/worktrees/w\n");
  EXPECT_EQ(git_commit(scratch / "w/src"), "abc123");
}

TEST(RunInfo, SurvivesATornRowAndRefusesALaterFormat) {
  const testing::Scratch scratch;
  append_system_sample(scratch.path(), {.time = 1, .step = 5});
  std::ofstream(scratch / "system.csv", std::ios::app) << "2,6,";
  append_system_sample(scratch.path(), {.time = 3, .step = 7, .total_steps = 9});
  const auto samples = read_system_samples(scratch.path());
  ASSERT_EQ(samples.size(), 2);
  EXPECT_EQ(samples[0].total_steps, std::nullopt);
  EXPECT_EQ(samples[1].total_steps, 9);
  scratch.write("run.json", R"({"format_version": 2, "name": "", "options": {}, "starts": []})");
  EXPECT_THROW((void)read_run_info(scratch.path()), UsageError);
}

}  // namespace
}  // namespace lockstep
