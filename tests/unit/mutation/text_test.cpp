#include <lockstep/error.h>

#include "base/json.h"
#include "base/secrets.h"
#include "base/utf8.h"
#include "cluster/launchers/host_list.h"
#include "mutation/mutations.h"
#include "options/config_file.h"
#include "run/files/csv.h"
#include "run/io/bytes.h"
#include "run/loggers/event_file.h"

namespace lockstep::testing {
namespace {

/// For a reader that takes any bytes.
struct NoRefusal {};

TEST(Mutations, OfJson) {
  const auto read = [](std::string_view text) {
    const nlohmann::json value = parse_json_object(text, "it");
    EXPECT_EQ(parse_shallow_json(json_line(value)), value);
  };
  EXPECT_GT(count_refusals<Malformed>(R"({"a": [1, -2.5e3, "\u00e9", {"b": null}]})", read), 0);
}

TEST(Mutations, OfAConfigFile) {
  const auto read = [](std::string_view text) {
    for (const auto& entry : options::parse_config(text, "file", {"d"})) EXPECT_GT(entry.line, 0);
  };
  EXPECT_GT(count_refusals<UsageError>("a: &x 1\nb: [*x, 'y']\nc: |\n  z\nd: {e: \"f\"}\n", read),
            0);
}

TEST(Mutations, OfAHostList) {
  const auto read = [](std::string_view text) {
    const Environment env{{"LIST", std::string(text)}};
    Variables vars(env);
    EXPECT_LE(std::ssize(read_host_list(vars, "LIST")), kMaxHosts);
  };
  EXPECT_GT(count_refusals<UsageError>("n[08-10,12],r[0-1]b[1-2]", read, 500), 0);
}

TEST(Mutations, OfCsv) {
  count_refusals<NoRefusal>("step,\"a,\"\"b\"\"\n\",é\r\n1,,0.5\n", [](std::string_view text) {
    while (!text.empty()) {
      for (const std::string& cell : csv::take_record(text).cells) {
        EXPECT_TRUE(is_utf8(csv::readable(cell)));
        const std::string line = "x," + csv::quote(cell) + '\n';
        std::string_view again = line;
        EXPECT_EQ(csv::take_record(again).cells.back(), cell);
      }
    }
  });
}

TEST(Mutations, OfTextWithSecrets) {
  const std::string original =
      R"(--api-token a A_KEY='b' {"password": "c"} x://u:d@h/p?sig=e Bearer f hooks.slack.com/g)";
  count_refusals<NoRefusal>(original, [](std::string_view text) {
    const std::string line = std::string(text) + " sesame";
    EXPECT_FALSE(redact_output(line, {"--password", "sesame"}).ends_with("sesame"));
    EXPECT_FALSE(redact_message(line, {"sesame"}).ends_with("sesame"));
  });
}

TEST(Mutations, OfAnEventWhoseChecksumsAreRight) {
  const std::string whole = tensorboard::scalars_record(1, 300, {{"a", 0.5F}, {"b", 2}});
  count_refusals<NoRefusal>(whole.substr(12, whole.size() - 16), [](std::string_view event) {
    std::string record;
    append_number(record, event.size(), 8);
    append_number(record, tensorboard::masked_crc(record), 4);
    record += event;
    append_number(record, tensorboard::masked_crc(event), 4);
    std::string_view rest = record;
    if (const auto taken = tensorboard::take_record(rest)) {
      EXPECT_EQ(taken->bytes, record);
    }
  });
}

}  // namespace
}  // namespace lockstep::testing
