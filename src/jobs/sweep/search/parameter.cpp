#include "jobs/sweep/search/parameter.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <set>

#include "base/secrets.h"
#include "base/text.h"
#include "options/values.h"

namespace lockstep::sweep {
namespace {

using options::in_quotes;

constexpr const char* kRangeForms =
    "write 1..8 for whole numbers, 0.0..0.5 for reals, 1e-4..1e-1:log for a logarithmic scale, "
    "and add :5 for five evenly spaced values";
constexpr double kLargestWhole = 1e15;
/// With six digits across its width, a range of reals has far more values than kMaxTrials.
constexpr int kDigits = 6;
constexpr double kNarrowest = 1e-9;

double magnitude(const Range& range) { return std::max(std::abs(range.low), std::abs(range.high)); }

std::string checked_name(std::string_view typed, const std::string& source) {
  std::string name(trim(typed));
  name.erase(0, name.find_first_not_of('-'));
  constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyz0123456789-_./";
  if (name.empty() || to_lower(name).find_first_not_of(allowed) != std::string::npos) {
    throw UsageError(
        fmt::format("{}: {} cannot be the name of a flag", source, in_quotes(redact("", name))),
        "use letters, digits, dashes, underscores and dots");
  }
  if (options::canonical_name(name) == "run-dir") {
    throw UsageError(source + ": the sweep chooses each trial's --run-dir",
                     "leave it out, and name the sweep's directory with --sweep-dir");
  }
  return name;
}

std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> items(1);
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text.substr(at).starts_with("\\,")) {
      items.back() += text[++at];
    } else if (text[at] == ',') {
      items.emplace_back();
    } else {
      items.back() += text[at];
    }
  }
  // Blanks belong to text, but not to the numbers of "0.1, 0.2".
  for (std::string& item : items) {
    if (parse_double(item)) item = std::string(trim(item));
  }
  return items;
}

std::vector<std::string> evenly_spaced(const Range& range, std::int64_t points) {
  std::vector<std::string> values;
  for (std::int64_t point = 0; point < points; ++point) {
    values.push_back(range.value_at(static_cast<double>(point) / static_cast<double>(points - 1)));
  }
  values.erase(std::ranges::unique(values).begin(), values.end());  // Whole numbers may coincide.
  return values;
}

/// Requires that `text` starts with a number and "..".
Parameter parse_range(std::string name, std::string_view text, const std::string& source) {
  const auto refuse = [&](std::string_view fault) {
    return UsageError(
        fmt::format("{}: the range {} of {} {}", source, in_quotes(text), name, fault),
        kRangeForms);
  };
  const auto dots = text.find("..");
  const std::string_view low = text.substr(0, dots);
  const std::vector<std::string> fields = split(text.substr(dots + 2), ':');
  // "0...5" could end at 5 or at .5.
  if (fields.empty() || !options::read_real(fields[0]) || fields[0].starts_with('.')) {
    throw refuse("does not end at a number");
  }
  Range range{.low = *options::read_real(low), .high = *options::read_real(fields[0])};
  range.whole = (std::string(low) + fields[0]).find_first_of(".eE") == std::string::npos;

  std::optional<std::int64_t> points;
  for (std::size_t i = 1; i < fields.size(); ++i) {
    if (to_lower(trim(fields[i])) == "log" && !range.log) {
      range.log = true;
    } else if (!points && options::read_whole(fields[i])) {
      points = options::read_whole(fields[i]);
    } else {
      throw refuse("has the unknown part " + in_quotes(fields[i]));
    }
  }
  if (range.low >= range.high) throw refuse("must go from a lower number to a higher one");
  if (range.log && range.low <= 0) throw refuse("is logarithmic, so it must start above 0");
  if (magnitude(range) > (range.whole ? kLargestWhole : 1e300)) throw refuse("is too large");
  if (!range.whole && range.high - range.low < kNarrowest * magnitude(range)) {
    throw refuse("is too narrow");
  }
  if (!points) return {.name = std::move(name), .range = range};
  if (*points < 2 || *points > static_cast<std::int64_t>(kMaxTrials)) {
    throw refuse(fmt::format("must have 2 to {} points", kMaxTrials));
  }
  return {.name = std::move(name), .values = evenly_spaced(range, *points)};
}

/// argparse takes -0.00005 for a number, but -5e-05 for a flag.
std::string without_exponent(double number) {
  std::array<char, 400> digits{};  // A double has at most 326.
  char* const end =
      std::to_chars(digits.data(), digits.data() + digits.size(), number, std::chars_format::fixed)
          .ptr;
  const std::string text(digits.data(), end);
  return text.find('.') == std::string::npos ? text + ".0" : text;
}

}  // namespace

std::string Range::value_at(double fraction) const {
  const double exact = log ? std::exp(std::lerp(std::log(low), std::log(high), fraction))
                           : std::lerp(low, high, fraction);
  if (whole) return std::to_string(std::llround(std::clamp(exact, low, high)));
  // Rounded, so that people can read and retype it.
  const int digits = kDigits + static_cast<int>(std::log10(2 * magnitude(*this) / (high - low)));
  const bool is_noise = !log && std::abs(exact) < 1e-14 * (high - low);
  const double rounded =
      is_noise ? 0 : parse_double(fmt::format("{:.{}g}", exact, digits)).value_or(exact);
  const double value = fraction <= 0 ? low : fraction >= 1 ? high : std::clamp(rounded, low, high);
  const std::string text = fmt::format("{}", value);
  return parse_int(text) ? text + ".0" : text;  // To --limit-val-batches, 1 is not 1.0.
}

bool Parameter::is_boolean() const {
  const auto is_truth = [](const std::string& text) {
    return options::read_bool(text).has_value();
  };
  return !range && std::ranges::all_of(values, is_truth);
}

std::vector<std::string> Parameter::arguments(const std::string& value) const {
  const std::string flag = "--" + name;
  if (form != FlagForm::kValue) {
    if (options::read_bool(value).value_or(false)) return {flag};
    if (form == FlagForm::kNegatable) return {"--no-" + name};
    return {};
  }
  if (!value.starts_with('-') || value == "-") return {flag, value};
  const std::optional<double> number = options::read_real(value);
  if (!number) return {flag + "=" + value};
  const bool is_plain =
      value.find_first_not_of("0123456789.", 1) == std::string::npos && !value.ends_with('.');
  return {flag, is_plain ? value : without_exponent(*number)};
}

std::optional<std::size_t> Parameter::size() const {
  if (!range) return values.size();
  if (!range->whole) return std::nullopt;
  return static_cast<std::size_t>(range->high - range->low) + 1;
}

std::string Parameter::value(std::size_t index) const {
  if (!range) return values.at(index);
  return std::to_string(std::llround(range->low) + static_cast<std::int64_t>(index));
}

Parameter list_parameter(std::string_view name, std::vector<std::string> values,
                         const std::string& source) {
  Parameter parameter{.name = checked_name(name, source), .values = std::move(values)};
  if (parameter.values.empty() || parameter.values.size() > kMaxTrials) {
    throw UsageError(fmt::format("{}: {} has {}", source, parameter.name,
                                 count_of(std::ssize(parameter.values), "value")),
                     fmt::format("give it 1 to {} values, or a range", kMaxTrials));
  }
  std::set<std::string_view> seen;
  for (const std::string& value : parameter.values) {
    if (!seen.insert(value).second) {
      throw UsageError(
          fmt::format("{}: {} has the value {} twice", source, parameter.name,
                      in_quotes(redact(parameter.name, value))),
          "keep one, and write decimals with a point; to repeat a trial, sweep its seed");
    }
  }
  return parameter;
}

Parameter parse_parameter(std::string_view name, std::string_view values,
                          const std::string& source) {
  const auto dots = values.find("..");
  if (dots != std::string_view::npos && options::read_real(values.substr(0, dots))) {
    return parse_range(checked_name(name, source), values, source);
  }
  if (values.empty()) return list_parameter(name, {}, source);
  std::vector<std::string> items = split_list(values);
  if (std::ranges::count(items, "") > 0) {
    throw UsageError(fmt::format("{}: {} has an empty value in {}", source, trim(name),
                                 in_quotes(redact(name, std::string(values)))),
                     "remove the extra comma, or write \\, for a comma within a value");
  }
  return list_parameter(name, std::move(items), source);
}

Parameter parse_parameter(std::string_view assignment, const std::string& source) {
  const auto equals = assignment.find('=');
  if (equals == std::string_view::npos) {
    throw UsageError(
        fmt::format("{}: {} has no values", source, in_quotes(redact("", std::string(assignment)))),
        "write NAME=A,B,C or NAME=LOW..HIGH; for a flag that takes no value, --switch NAME");
  }
  return parse_parameter(assignment.substr(0, equals), assignment.substr(equals + 1), source);
}

}  // namespace lockstep::sweep
