#include "options/help.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/secrets.h"
#include "base/text.h"

namespace lockstep::options {
namespace {

constexpr std::size_t kHelpColumn = 36;
constexpr std::size_t kWidth = 100;

std::string placeholder(const Flag& flag) {
  if (!flag.words.empty()) return join(flag.words, "|");
  switch (flag.kind) {
    case Flag::Kind::kBool:
      return flag.default_value == Flag::Value(false) ? "" : "BOOL";
    case Flag::Kind::kInt:
    case Flag::Kind::kInt64:
      return flag.bare_means_true ? "[N]" : "N";
    case Flag::Kind::kReal:
      return "X";
    case Flag::Kind::kPath:
      return "PATH";
    case Flag::Kind::kDuration:
      return "TIME";
    case Flag::Kind::kBatches:
      return "N|FRACTION";
    case Flag::Kind::kText:
      break;
  }
  return "TEXT";
}

/// Empty for a flag that is off or unset by default.
std::string default_note(const Flag& flag) {
  if (!flag.default_text.empty()) return fmt::format("(default: {})", flag.default_text);
  const Flag::Value& value = flag.default_value;
  if (value == Flag::Value{} || value == Flag::Value(false) || spell(value).empty()) return "";
  if (flag.kind == Flag::Kind::kDuration) {
    return fmt::format("(default: {}s)", std::get<double>(value));
  }
  return fmt::format("(default: {})", redact(flag.name, spell(value)));
}

std::string format_entry(const std::string& usage, const std::string& help,
                         const std::string& note = {}) {
  std::vector<std::string> words = split(help, ' ');
  if (note.size() + kHelpColumn > kWidth) {
    std::ranges::copy(split(note, ' '), std::back_inserter(words));
  } else if (!note.empty()) {
    words.push_back(note);
  }
  std::string text;
  std::string line = "  " + std::string(trim(usage));
  bool first = true;
  for (const std::string& word : words) {
    const bool fits =
        first ? line.size() + 2 <= kHelpColumn : line.size() + 1 + word.size() <= kWidth;
    if (!fits) text += "\n" + std::exchange(line, "");
    line.resize(std::max(line.size() + 1, kHelpColumn), ' ');
    line += word;
    first = false;
  }
  return text + "\n" + line;
}

}  // namespace

bool asks_for_help(const std::string& word) {
  return to_lower(word) == "--help" || to_lower(word) == "-h";
}

std::string format_help(const std::string& usage, const std::string& description,
                        const FlagList& flags) {
  std::string text = "Usage: " + usage;
  if (!description.empty()) text += "\n\n" + std::string(trim(description));
  std::vector<std::string> groups;
  for (const Flag& flag : flags) {
    if (std::ranges::count(groups, flag.group) == 0) groups.push_back(flag.group);
  }
  for (const std::string& group : groups) {
    text += "\n\n" + group + ":";
    for (const Flag& flag : flags) {
      if (flag.group != group) continue;
      text += format_entry(fmt::format("--{} {}", flag.name, placeholder(flag)), flag.help,
                           default_note(flag));
    }
  }
  return text + "\n\nGeneral:" +
         format_entry("--config FILE", "Read flags from YAML or JSON; the command line wins") +
         format_entry("--help", "Show this help") + format_entry("--version", "Show the version");
}

}  // namespace lockstep::options
