#include "jobs/sweep/trials/printed.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/text.h"
#include "run/files/csv.h"

namespace lockstep::sweep {
namespace {

constexpr std::size_t kLongestCause = 500;
constexpr int kLinesAfterError = 30;

bool is_alphanumeric(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0; }

bool continues_name(char letter) {
  return is_alphanumeric(letter) || std::string_view("_-/.").find(letter) != std::string_view::npos;
}

void skip(std::string_view& text, std::string_view letters) {
  text.remove_prefix(std::min(text.find_first_not_of(letters), text.size()));
}

/// `rest` is what follows the name.
std::optional<double> number_after_name(std::string_view rest) {
  const std::size_t before = rest.size();
  skip(rest, "\"' \t");
  skip(rest, "=:");
  if (rest.size() == before) return std::nullopt;
  skip(rest, "\"' \t+");
  for (const std::string_view wrapper : {"tensor(", "np.float32(", "np.float64("}) {
    if (rest.starts_with(wrapper)) rest.remove_prefix(wrapper.size());
  }
  double value = 0;
  const auto [stop, error] = std::from_chars(rest.data(), rest.data() + rest.size(), value);
  if (error != std::errc{}) return std::nullopt;
  rest.remove_prefix(static_cast<std::size_t>(stop - rest.data()));
  // "0,91", "9/10" and "information" only start like numbers.
  const bool goes_on = rest.size() > 1 && (rest[0] == ',' || rest[0] == '/') &&
                       std::isdigit(static_cast<unsigned char>(rest[1])) != 0;
  if (goes_on || (!rest.empty() && is_alphanumeric(rest[0]))) return std::nullopt;
  return value;
}

/// lockstep's "error: ...", argparse's "x.py: error: ..." and Python's "ValueError: ...".
bool names_an_error(std::string_view line) {
  const std::string lower = to_lower(line);
  return lower.find("error: ") != std::string::npos ||
         lower.find("exception: ") != std::string::npos;
}

/// What a launcher says of a program that has failed, and has already said why.
bool is_epilogue(std::string_view line) {
  const auto has = [&](std::string_view part) { return line.find(part) != std::string_view::npos; };
  if (line.starts_with("srun: ") || has("slurmstepd")) return !has("oom") && !has("Out Of Memory");
  return has("rank ") && (has(" exited with status ") || has("its standard error ends with"));
}

}  // namespace

std::optional<double> printed_number(std::string_view line, std::string_view name) {
  for (auto at = line.find(name); at != std::string_view::npos; at = line.find(name, at + 1)) {
    if (at > 0 && continues_name(line[at - 1])) continue;
    if (const auto value = number_after_name(line.substr(at + name.size()))) return value;
  }
  return std::nullopt;
}

std::string as_shown(std::string_view line) {
  while (line.ends_with('\r')) line.remove_suffix(1);
  line.remove_prefix(line.rfind('\r') + 1);
  std::string shown;
  bool in_escape = false;
  for (const char letter : line) {
    if (!in_escape && letter != '\x1b') shown += letter;
    in_escape =
        letter == '\x1b' || (in_escape && std::isalpha(static_cast<unsigned char>(letter)) == 0);
  }
  return shown;
}

void ErrorLine::add_line(std::string_view line) {
  if (line.starts_with("  | ")) line.remove_prefix(4);  // As a supervisor quotes a rank.
  line = trim(line).substr(0, kLongestCause);
  if (line.empty() || (is_epilogue(line) && !last_.empty())) return;
  last_ = csv::readable(line);
  if (names_an_error(line)) {
    error_ = last_.substr(line.starts_with("error: ") ? 7 : 0);
    lines_since_error_ = 0;
  } else if (++lines_since_error_ > kLinesAfterError) {
    error_.clear();
  }
}

}  // namespace lockstep::sweep
