#include "options/values.h"

#include <lockstep/error.h>

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/os/environment.h"
#include "base/text.h"

namespace lockstep::options {
namespace {

constexpr std::size_t kLongestShown = 80;
constexpr std::array<double, 4> kUnitSeconds = {1, 60, 3600, 86400};

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

std::string without_digit_separators(std::string_view text) {
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool between_digits =
        i > 0 && i + 1 < text.size() && is_digit(text[i - 1]) && is_digit(text[i + 1]);
    if (text[i] != '_' || !between_digits) plain += text[i];
  }
  return plain;
}

// Two fields are refused: Slurm reads "10:30" as minutes and seconds, and people as hours.
std::optional<double> read_clock(std::string text) {
  if (const auto dash = text.find('-'); dash < text.find(':')) {
    if (std::ranges::count(text, ':') != 2) return std::nullopt;
    text[dash] = ':';
  }
  const std::vector<std::string> fields = split(text, ':');
  if (fields.size() != 3 && fields.size() != 4) return std::nullopt;
  double seconds = 0;
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const auto count = parse_int(fields[i]);
    if (!count || !std::ranges::all_of(fields[i], is_digit)) return std::nullopt;
    seconds += static_cast<double>(*count) * kUnitSeconds.at(fields.size() - 1 - i);
  }
  return seconds;
}

}  // namespace

std::optional<bool> read_bool(std::string_view text) {
  const std::string word = to_lower(trim(text));
  for (const char* yes : {"true", "yes", "on", "1", "t", "y"}) {
    if (word == yes) return true;
  }
  for (const char* no : {"false", "no", "off", "0", "f", "n"}) {
    if (word == no) return false;
  }
  return std::nullopt;
}

std::optional<double> read_real(std::string_view text) {
  const auto number = parse_double(without_digit_separators(text));
  return number && std::isfinite(*number) ? number : std::nullopt;
}

std::optional<std::int64_t> read_whole(std::string_view text) {
  if (const auto number = parse_int(without_digit_separators(text))) return number;
  const auto real = read_real(text);
  // From 2^53 on, a double may not be the number that was typed.
  if (!real || *real != std::floor(*real) || std::abs(*real) >= 0x1p53) return std::nullopt;
  return static_cast<std::int64_t>(*real);
}

std::optional<double> read_seconds(std::string_view text) {
  std::string word = to_lower(trim(text));
  if (word.empty()) return std::nullopt;
  if (word.find(':') != std::string::npos) return read_clock(word);
  const auto unit = std::string_view("smhd").find(word.back());
  if (unit == std::string_view::npos) return read_real(word);
  word.pop_back();
  const auto count = read_real(word);
  if (!count || !std::isfinite(*count * kUnitSeconds.at(unit))) return std::nullopt;
  return *count * kUnitSeconds.at(unit);
}

std::string spell_device_ids(const std::string& text) {
  constexpr std::int64_t kMostId = 4095;
  std::string list = text;
  std::erase_if(list, [](char letter) { return letter == '[' || letter == ']'; });
  std::vector<std::string> ids;
  for (const std::string& part : split(list, ',')) {
    if (trim(part).empty()) continue;
    const std::int64_t id = parse_int(part).value_or(-1);
    if (id < 0 || id > kMostId || std::ranges::count(ids, std::to_string(id)) > 0) {
      throw UsageError(in_quotes(text) + " is not a list of different GPU numbers",
                       "count the visible GPUs from 0, as in 0,2");
    }
    ids.push_back(std::to_string(id));
  }
  return join(ids, ",");
}

std::string expand_home(const std::string& path) {
  if (path != "~" && !path.starts_with("~/")) return path;
  const std::string home = variable(current_environment(), "HOME");
  return home.empty() ? path : home + path.substr(1);
}

std::string canonical_name(std::string_view name) {
  std::string canonical = to_lower(trim(name));
  std::ranges::replace(canonical, '_', '-');
  std::ranges::replace(canonical, ' ', '-');
  return canonical.erase(0, canonical.find_first_not_of('-'));
}

std::string in_quotes(std::string_view text) {
  std::string shown = "'";
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool within_character = (byte & 0xC0U) == 0x80 && shown.size() < kLongestShown + 4;
    if (shown.size() > kLongestShown && !within_character) return shown + "...'";
    shown += byte < 0x20 || byte == 0x7F ? fmt::format("\\x{:02x}", byte) : std::string(1, letter);
  }
  return shown + "'";
}

std::optional<std::string> suggest(std::string_view word,
                                   const std::vector<std::string>& candidates) {
  if (word.empty() || word.size() > kLongestShown) return std::nullopt;
  std::string counted = "num-" + std::string(word);
  if (std::ranges::count(candidates, counted) > 0) return counted;
  if (auto close = closest_word(word, candidates)) return close;
  if (word.size() < 3) return std::nullopt;
  for (const std::string& candidate : candidates) {
    if (candidate.find(word) != std::string::npos) return candidate;
  }
  return std::nullopt;
}

}  // namespace lockstep::options
