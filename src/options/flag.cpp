#include "options/flag.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <limits>

#include "base/text.h"
#include "options/values.h"

namespace lockstep::detail {
namespace {

using Kind = Flag::Kind;
using Value = Flag::Value;

/// Text that was given for a flag.
struct Input {
  const std::string& text;
  const std::string& source;

  [[noreturn]] void refuse(const std::string& wanted, const std::string& remedy) const {
    throw UsageError(fmt::format("{} must be {}, not {}", source, wanted, options::in_quotes(text)),
                     remedy);
  }
};

std::string read_choice(const Flag& flag, const std::string& text, const Input& input) {
  const std::string typed = options::canonical_name(text);
  std::optional<std::string> match;
  for (const std::string& word : flag.words) {
    if (word == text) return word;
    if (!match && options::canonical_name(word) == typed) match = word;
  }
  if (match) return *match;
  const auto close = options::suggest(typed, flag.words);
  input.refuse((flag.words.size() > 1 ? "one of " : "") + join(flag.words, ", "),
               close ? fmt::format("did you mean {}?", *close) : "use a value that is listed");
}

Value read_batches(const std::string& text, const Input& input) {
  const auto real = options::read_real(text);
  if (real && *real >= 0) {
    if (*real <= 1 && text.find_first_of(".eE") != std::string::npos) return *real;
    if (const auto count = options::read_whole(text)) return *count;
  }
  input.refuse("a number of batches or a fraction from 0.0 to 1.0",
               "write 1 for one batch, 0.25 for a quarter of them and 1.0 for all");
}

Value read_kind(const Flag& flag, const std::string& text, const Input& input) {
  switch (flag.kind) {
    case Kind::kBool:
      if (const auto truth = options::read_bool(text)) return *truth;
      input.refuse("true or false", "write true or false (or yes/no, on/off, 1/0)");
    case Kind::kInt:
    case Kind::kInt64:
      if (const auto whole = options::read_whole(text)) return *whole;
      input.refuse("a whole number", "write it in at most 18 digits, such as 8 or 10000");
    case Kind::kReal:
      if (const auto real = options::read_real(text)) return *real;
      input.refuse("a finite number", "write it as 0.001 or 1e-3, with a point and no unit");
    case Kind::kDuration:
      if (const auto seconds = options::read_seconds(text)) return *seconds;
      input.refuse("a duration", "write seconds, or 90s, 10m, 2h, HH:MM:SS or DD:HH:MM:SS");
    case Kind::kBatches:
      return read_batches(text, input);
    case Kind::kPath:
      return options::expand_home(text);
    case Kind::kText:
      break;
  }
  return text;
}

void check_range(const Flag& flag, double number, const Input& input) {
  const auto require = [&](bool holds, const char* relation, double bound) {
    if (holds) return;
    const std::string wanted =
        fmt::format("{} {}{}", relation, bound, flag.kind == Kind::kDuration ? " seconds" : "");
    input.refuse(wanted, "give a value that is " + wanted);
  };
  if (const auto& low = flag.lower) {
    require(low->inclusive ? number >= low->value : number > low->value,
            low->inclusive ? "at least" : "above", low->value);
  }
  if (const auto& high = flag.upper) {
    require(high->inclusive ? number <= high->value : number < high->value,
            high->inclusive ? "at most" : "below", high->value);
  }
  if (flag.kind == Kind::kInt) {
    using Limits = std::numeric_limits<int>;
    require(number >= Limits::min(), "at least", Limits::min());
    require(number <= Limits::max(), "at most", Limits::max());
  }
}

}  // namespace

Value Flag::read(const std::string& text, const std::string& source) const {
  const Input input{.text = text, .source = source};
  const std::string usual = respell ? respell(text) : text;
  if (may_be_unset && kind != Kind::kText && kind != Kind::kPath) {
    const std::string word = to_lower(trim(usual));
    if (word == "none" || word == "null") return {};
  }
  Value value = read_kind(*this, usual, input);
  // A program may mean "automatic" by a default that is out of range, and hparams.json holds it.
  if (from_program && value == default_value) return value;
  const auto is_family_of_it = [&](const std::string& word) {
    const std::size_t prefix = word.rfind('/') + 1;
    return word.ends_with("/NAME") && usual.size() > prefix &&
           usual.starts_with(word.substr(0, prefix));
  };
  if (std::ranges::any_of(words, is_family_of_it)) return value;
  if (!words.empty()) value = read_kind(*this, read_choice(*this, usual, input), input);
  if (const auto* whole = std::get_if<std::int64_t>(&value)) {
    check_range(*this, static_cast<double>(*whole), input);
  }
  if (const auto* real = std::get_if<double>(&value)) check_range(*this, *real, input);
  return value;
}

Flag& Flag::choices(std::vector<std::string> allowed) {
  words = std::move(allowed);
  return *this;
}

Flag& Flag::at_least(double bound) {
  lower = Bound{.value = bound, .inclusive = true};
  return *this;
}

Flag& Flag::at_most(double bound) {
  upper = Bound{.value = bound, .inclusive = true};
  return *this;
}

Flag& Flag::above(double bound) {
  lower = Bound{.value = bound, .inclusive = false};
  return *this;
}

Flag& Flag::below(double bound) {
  upper = Bound{.value = bound, .inclusive = false};
  return *this;
}

Flag& Flag::spelled(std::function<std::string(const std::string&)> rewrite) {
  respell = std::move(rewrite);
  return *this;
}

Flag& Flag::inherited_on_resume() {
  inherited = true;
  return *this;
}

Flag& Flag::shaping_training() {
  shapes_training = inherited = true;
  return *this;
}

}  // namespace lockstep::detail

namespace lockstep::options {

std::string spell(const Flag::Value& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  if (const auto* truth = std::get_if<bool>(&value)) return *truth ? "true" : "false";
  if (const auto* whole = std::get_if<std::int64_t>(&value)) return std::to_string(*whole);
  if (const auto* real = std::get_if<double>(&value)) {
    const std::string text = fmt::format("{}", *real);
    return parse_int(text) ? text + ".0" : text;
  }
  return "none";
}

bool is_reserved(const std::string& name) {
  return name == "help" || name == "version" || name == "config" || name == "local-rank";
}

}  // namespace lockstep::options
