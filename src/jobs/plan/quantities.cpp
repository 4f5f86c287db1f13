#include "jobs/plan/quantities.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <array>
#include <cctype>
#include <cmath>
#include <optional>

#include "base/text.h"
#include "options/values.h"

namespace lockstep::jobs {
namespace {

constexpr std::int64_t kDay = 86'400;
constexpr double kLongestSeconds = 3650.0 * kDay;

std::optional<double> read_slurm_time(const std::string& text) {
  const std::vector<std::string> halves = split(text, '-');
  if (halves.empty() || halves.size() > 2) return std::nullopt;
  const bool has_days = halves.size() == 2;
  std::vector<std::string> parts = split(halves.back(), ':');
  if (parts.empty() || parts.size() > 3) return std::nullopt;
  constexpr std::array<double, 4> kUnits = {kDay, 3600, 60, 1};
  std::size_t unit = has_days ? 0 : (parts.size() == 3 ? 1 : 2);
  if (has_days) parts.insert(parts.begin(), halves.front());
  double seconds = 0;
  for (const std::string& part : parts) {
    const auto count = parse_int(part);
    if (!count) return std::nullopt;
    seconds += static_cast<double>(*count) * kUnits.at(unit++);
  }
  return seconds;
}

}  // namespace

std::chrono::seconds read_time_limit(const std::string& text) {
  const std::string word = to_lower(trim(text));
  if (word == "unlimited" || word == "infinite") return {};
  const bool has_unit = !word.empty() && std::isalpha(static_cast<unsigned char>(word.back())) != 0;
  const double seconds =
      (has_unit ? options::read_seconds(word) : read_slurm_time(word)).value_or(-1);
  if (seconds < 0 || seconds > kLongestSeconds) {
    throw UsageError(options::in_quotes(text) + " is not a time limit of up to ten years",
                     "write --time as 30m, 4h, 2d, HH:MM:SS or D-HH:MM:SS");
  }
  return std::chrono::seconds(static_cast<std::int64_t>(std::ceil(seconds)));
}

std::string spell_time_limit(std::chrono::seconds time) {
  const std::int64_t total = time.count();
  return fmt::format("{}{:02}:{:02}:{:02}", total >= kDay ? fmt::format("{}-", total / kDay) : "",
                     total % kDay / 3600, total % 3600 / 60, total % 60);
}

std::string read_memory(const std::string& text) {
  std::string word = to_lower(trim(text));
  int power = 1;
  for (int unit = 0; unit < 4; ++unit) {
    for (const char* const ending : {"", "b", "i", "ib"}) {
      const std::string suffix = "kmgt"[unit] + std::string(ending);
      if (!word.ends_with(suffix)) continue;
      word = word.substr(0, word.size() - suffix.size()) + " ";  // The blank ends the search.
      power = unit;
    }
  }
  const double megabytes = parse_double(word).value_or(-1) * std::pow(1024.0, power - 1);
  if (std::isnan(megabytes) || megabytes < 0 || megabytes > 1e9) {
    throw UsageError(options::in_quotes(text) + " is not an amount of memory",
                     "write --memory as 16G or 500M");
  }
  const auto whole = static_cast<std::int64_t>(std::ceil(megabytes));
  if (whole == 0) return "0";  // To Slurm, all that the node has.
  return whole % 1024 == 0 ? fmt::format("{}G", whole / 1024) : fmt::format("{}M", whole);
}

std::string spell_indices(const std::vector<std::int64_t>& indices) {
  std::vector<std::string> ranges;
  for (std::size_t first = 0, last = 0; first < indices.size(); first = ++last) {
    while (last + 1 < indices.size() && indices[last + 1] == indices[last] + 1) ++last;
    ranges.push_back(first == last ? std::to_string(indices[first])
                                   : fmt::format("{}-{}", indices[first], indices[last]));
  }
  return join(ranges, ",");
}

std::string plain_name(const std::string& text) {
  std::string name;
  for (const char c : text.substr(0, 60)) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 128 && std::isalnum(byte) != 0) {
      name += c;
    } else if (!name.empty()) {
      name += c == '_' ? '_' : '-';
    }
  }
  return name.empty() ? "job" : name;
}

}  // namespace lockstep::jobs
