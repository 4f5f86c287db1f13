#include "base/json.h"

#include <fmt/format.h>

#include <set>
#include <vector>

#include "base/utf8.h"

namespace lockstep {
namespace {

using nlohmann::json;

constexpr std::size_t max_json_depth = 100;
constexpr std::size_t max_json_values = 4'000'000;

/// Walks the text before any document is built from it.
class JsonChecker final : public json::json_sax_t {
 public:
  explicit JsonChecker(std::string_view what) : what_(what) {}

  bool null() override { return value(); }
  bool boolean(bool /*value*/) override { return value(); }
  bool number_integer(number_integer_t /*value*/) override { return value(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return value(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return value(); }
  bool string(string_t& /*value*/) override { return value(); }
  bool binary(binary_t& /*value*/) override { return value(); }
  bool start_object(std::size_t /*size*/) override { return open(); }
  bool start_array(std::size_t /*size*/) override { return open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(string_t& name) override {
    if (keys_.back().insert(name).second) return true;
    throw Malformed(fmt::format("{} names '{}' twice", what_, printable(name)));
  }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const json::exception& /*error*/) override {
    throw Malformed(fmt::format("{} is not valid JSON at byte {}", what_, position));
  }

 private:
  bool value() {
    if (++values_ <= max_json_values) return true;
    throw Malformed(fmt::format("{} holds more than {} values", what_, max_json_values));
  }

  bool open() {
    keys_.emplace_back();
    if (keys_.size() <= max_json_depth) return value();
    throw Malformed(fmt::format("{} is nested more than {} deep", what_, max_json_depth));
  }

  bool close() {
    keys_.pop_back();
    return true;
  }

  std::string_view what_;
  std::size_t values_ = 0;
  std::vector<std::set<std::string>> keys_;
};

json parse_within_limits(std::string_view text, std::string_view what) {
  // The parser would take a zero byte for the end.
  if (const std::size_t zero = text.find('\0'); zero != std::string_view::npos) {
    throw Malformed(fmt::format("{} is not valid JSON at byte {}", what, zero + 1));
  }
  JsonChecker checker(what);
  json::sax_parse(text, &checker);
  return json::parse(text);
}

}  // namespace

json parse_json_object(std::string_view text, std::string_view what) {
  json document = parse_within_limits(text, what);
  if (!document.is_object()) throw Malformed(fmt::format("{} is not a JSON object", what));
  return document;
}

json parse_shallow_json(std::string_view text) {
  try {
    return parse_within_limits(text, "it");
  } catch (const Malformed&) {
    return json::value_t::discarded;
  }
}

const json& json_member(const json& object, const char* key) {
  static const json none;
  const auto found = object.find(key);
  return found == object.end() ? none : *found;
}

std::optional<std::int64_t> json_count(const json& value) {
  if (!value.is_number_integer() || value.get<std::int64_t>() < 0) return std::nullopt;
  return value.get<std::int64_t>();
}

std::string json_line(const json& value) {
  return value.dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace lockstep
