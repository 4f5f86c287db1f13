#include "base/json.h"

#include <gmock/gmock.h>

#include "base/utf8.h"

namespace lockstep::testing {
namespace {

TEST(Json, BothParsersKeepTheSameLimits) {
  const auto nested = [](std::size_t depth) {
    return "{\"a\":" + std::string(depth - 1, '[') + std::string(depth - 1, ']') + "}";
  };
  for (const std::string& text : {nested(100), std::string("\xEF\xBB\xBF{\"a\": \"[[\"}\r\n")}) {
    EXPECT_TRUE(parse_json_object(text, "it").contains("a"));
    EXPECT_TRUE(parse_shallow_json(text).contains("a"));
  }
  for (const std::string& text : {nested(101), std::string(R"({"a":1,"a":2})"), std::string("{"),
                                  std::string("{}\0{", 4), std::string()}) {
    EXPECT_THROW((void)parse_json_object(text, "it"), Malformed) << text;
    EXPECT_TRUE(parse_shallow_json(text).is_discarded()) << text;
  }
}

TEST(Utf8, MeasuresOnlyWholeCharacters) {
  const std::pair<const char*, std::size_t> cases[] = {
      {"a\xFF", 1}, {"é€", 2},   {"€€", 3},       {"😀a", 4},          {"", 0},
      {"\x80", 0},  {"\xC3", 0}, {"\xC0\x80", 0}, {"\xED\xA0\x80", 0}, {"\xF4\x90\x80\x80", 0}};
  for (const auto& [text, size] : cases) EXPECT_EQ(first_character_size(text), size) << text;
  EXPECT_EQ(printable("é\xE9\n\xC2\x9B"), R"(é\xe9\x0a\xc2\x9b)");
}

}  // namespace
}  // namespace lockstep::testing
