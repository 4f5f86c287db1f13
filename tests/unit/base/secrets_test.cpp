#include "base/secrets.h"

#include <gmock/gmock.h>

#include "base/text.h"

namespace lockstep {
namespace {

std::string redacted_line(const std::string& line) {
  return join(redact_command_line(split(line, ' ')), " ");
}

TEST(Secrets, AreKnownByTheirNames) {
  for (const std::string& name :
       split("HF_TOKEN HUGGING_FACE_HUB_TOKEN HF_TOKEN_WRITE WANDB_API_KEY AWS_SECRET_ACCESS_KEY "
             "PGPASSWORD MYSQL_PWD DB_PASS GITHUB_PAT ACME_KEY OPENAI_API_KEY_2 api-token hf-key "
             "token acme-token clientSecret APIKey db.password SSHPASS DBPASS TOKEN_HF "
             "DISCORD_WEBHOOK_URL",
             ' ')) {
    EXPECT_EQ(redact(name, "a b"), "***") << name;
    EXPECT_EQ(redact("", "--env=" + name + "=a b"), "--env=" + name + "=***");
    EXPECT_EQ(redacted_line("--env " + name + "=x y"), "--env " + name + "=*** y");
    EXPECT_EQ(redacted_line("--" + name + " x y"), "--" + name + " *** y");
  }
  EXPECT_EQ(redacted_line("-H X-API-Key:a --opts wandb.api_key b secrets.yaml c"),
            "-H X-API-Key:*** --opts wandb.api_key *** secrets.yaml c");
  EXPECT_EQ(redact("password", "1234"), "***");
  EXPECT_EQ(redact("api-token", "1234"), "***");
  EXPECT_EQ(redact("acme-key", "3f9a1c77d02b4e6f8a5c"), "***");
}

TEST(Secrets, AreFoundWithinText) {
  const std::string body = "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3h";
  const std::pair<std::string, std::string> cases[] = {
      {"db=postgres://u:pw@h/x,mysql://u:12@h", "db=postgres://***@h/x,mysql://***@h"},
      {"https://h/c?sig=abc&sv=1", "https://h/c?sig=***&sv=1"},
      {"export HF_TOKEN='a b' && fit --api-key k --lr 1",
       "export HF_TOKEN='***' && fit --api-key *** --lr 1"},
      {"env 'DB_PASSWORD=a b' fit", "env 'DB_PASSWORD=***' fit"},
      {R"({"password": "a b", "user": "u"})", R"({"password": "***", "user": "u"})"},
      {"curl -H 'Authorization: Basic abc' h", "curl -H 'Authorization: ***' h"},
      {"Name=n;AccountKey=abc==", "Name=n;AccountKey=***"},
      {"wandb login " + body, "wandb login ***"},
      {"use hf_" + body + " here", "use *** here"},
      {"--x=sk-proj-" + body, "--x=***"}};
  for (const auto& [text, shown] : cases) {
    EXPECT_EQ(redact("", text), shown);
    EXPECT_EQ(redact("", shown), shown);
  }
}

TEST(Secrets, OrdinarySettingsAreLeftAlone) {
  const std::string line =
      "fit --max-tokens 512 --pad-token <pad> --eos-token END --tokenizer bpe --sort-key length "
      "--key loss --decoder-token 2 --token-dropout 0.1 --use-auth-token --lr 1 --hf-token false "
      "--password-file p.txt --forward-pass fused --model hf_bert_base_uncased_finetuned_v2 "
      "--env TOKENIZERS_PARALLELISM=false --env MAX_TOKENS=5 --env PWD=/home https://h:80/a@b";
  EXPECT_EQ(redacted_line(line), line);
  EXPECT_EQ(redact("", line), line);
}

TEST(Secrets, AreMaskedWhereAProgramRepeatsThem) {
  EXPECT_EQ(redact_output("neither sesame nor hunter2 opens fit",
                          {"fit", "--api-token", "sesame", "--db=postgres://u:hunter2@h"}),
            "neither *** nor *** opens fit");
}

TEST(Secrets, AMessageLosesTheRememberedOnesAndKeepsItsProse) {
  remember_secrets({"--db-password", "opensesame", "--name", "plain"});
  EXPECT_EQ(redact_message("plain opensesame at x://u:pw@h, also other", {"other"}),
            "plain *** at x://***@h, also ***");
  const std::string prose = "--api-token needs a value; the secret: set MY_TOKEN=VALUE";
  EXPECT_EQ(redact_message(prose), prose);
}

}  // namespace
}  // namespace lockstep
