#include "options/parser.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>

#include "base/console.h"
#include "base/os/files.h"
#include "base/secrets.h"
#include "base/text.h"
#include "base/version.h"
#include "options/config_file.h"
#include "options/help.h"
#include "options/values.h"

namespace lockstep::options {
namespace {

const Flag* find_flag(const FlagList& flags, const std::string& name) {
  const auto found = std::ranges::find(flags, name, &Flag::name);
  return found == flags.end() ? nullptr : &*found;
}

/// People type --lr, and Azure ML's tutorials --num-epochs. A program's own such flag comes first.
std::string flag_name(const FlagList& flags, std::string_view typed) {
  std::string name = canonical_name(typed);
  if (find_flag(flags, name) != nullptr) return name;
  if (name == "lr" && find_flag(flags, "learning-rate") != nullptr) return "learning-rate";
  return name == "num-epochs" ? "max-epochs" : name;
}

std::vector<std::string> names_of(const FlagList& flags) {
  std::vector<std::string> names;
  for (const Flag& flag : flags) names.push_back(flag.name);
  return names;
}

std::string remedy_for_unknown(const std::string& name, const std::vector<std::string>& names,
                               std::string_view dashes) {
  const auto close = suggest(canonical_name(name), names);
  return close ? fmt::format("did you mean {}{}?", dashes, *close) : "--help lists the flags";
}

[[noreturn]] void refuse_argument(const std::string& word, const FlagList& flags) {
  std::vector<std::string> names = names_of(flags);
  names.insert(names.end(), {"config", "help", "version"});
  // Also skips the long dash that a word processor makes of "--".
  const std::string name = to_lower(word.substr(0, word.find('=')));
  const auto start = std::min(name.find_first_of("abcdefghijklmnopqrstuvwxyz"), name.size());
  throw UsageError(
      (word.starts_with('-') ? "unknown flag " : "unexpected argument ") + in_quotes(word),
      remedy_for_unknown(name.substr(start), names, "--"));
}

void add_item(Level& level, const Flag& flag, const std::string& item, const std::string& source) {
  if (item.find('\0') != std::string::npos) {
    throw UsageError(source + " holds a NUL character", "remove it");
  }
  const Assignment none{.flag = &flag, .value = std::string(), .source = source};
  std::get<std::string>(level.try_emplace(flag.name, none).first->second.value) += item + '\0';
}

Level read_config(const Path& file, const FlagList& flags) {
  Level level;
  std::vector<std::string> may_nest;
  for (const Flag& flag : flags) {
    if (flag.repeats) may_nest.push_back(flag.name);
  }
  const auto entries = parse_config(read_file(file, kMaxConfigBytes), file, may_nest);
  const auto list = std::ranges::find(entries, kNotFlagsKey, &ConfigEntry::key);
  const auto not_flags = split(list == entries.end() ? "" : list->text.value_or(""), ',');
  for (const ConfigEntry& entry : entries) {
    if (entry.key == kNotFlagsKey || std::ranges::count(not_flags, entry.key) > 0) continue;
    if (entry.text) remember_secrets({"--" + entry.key, *entry.text});
    remember_secrets(entry.items);
    const std::string place = fmt::format("{}:{}: ", file.string(), entry.line);
    const std::string name = flag_name(flags, entry.key);
    const Flag* flag = find_flag(flags, name);
    if (flag == nullptr) {
      throw UsageError(place + "unknown setting " + in_quotes(entry.key),
                       name == "config" ? "give --config once for each file"
                                        : remedy_for_unknown(name, names_of(flags), ""));
    }
    const std::string source = place + entry.key;
    if (flag->repeats) {
      for (const std::string& item : entry.items) add_item(level, *flag, item, source);
      if (entry.text && !entry.is_list) add_item(level, *flag, *entry.text, source);
      continue;
    }
    if (entry.is_list && flag->kind != Flag::Kind::kText) {
      throw UsageError(source + " takes one value, not a list", "write it without brackets");
    }
    if (entry.text) {
      level[name] = {flag, flag->read(*entry.text, source), source, entry.is_list,
                     name != canonical_name(entry.key)};
    } else if (flag->may_be_unset) {
      level[name] = {.flag = flag, .source = source};
    }
  }
  return level;
}

/// One dash may start a value, such as a negative number.
bool can_be_value(const std::string& word) { return !word.starts_with("--"); }

bool is_positional(const std::string& word) {
  return !word.starts_with('-') || word == "-" || read_real(word);
}

}  // namespace

ParseOutcome answer_questions(const std::vector<std::string>& arguments, const std::string& usage,
                              const std::string& description, const FlagList& flags) {
  for (const std::string& word : arguments) {
    if (word == "--") break;
    if (asks_for_help(word)) {
      console::info(format_help(usage, description, flags));
      return ParseOutcome::kAnswered;
    }
    if (to_lower(word) == "--version") {
      console::info("lockstep " + version());
      return ParseOutcome::kAnswered;
    }
  }
  return ParseOutcome::kRun;
}

std::vector<Level> read_levels(const std::vector<std::string>& arguments, const FlagList& flags,
                               std::vector<std::string>* positionals) {
  remember_secrets(arguments);
  std::vector<Level> levels;
  Level command_line;
  bool flags_ended = false;
  for (auto next = arguments.begin(); next != arguments.end();) {
    const std::string& word = *next++;
    if (word == "--" && !flags_ended) {
      flags_ended = true;
      continue;
    }
    if (positionals != nullptr && (flags_ended || is_positional(word))) {
      positionals->push_back(word);
      continue;
    }
    if (flags_ended) {
      throw UsageError(fmt::format("unexpected argument {} after --", in_quotes(word)),
                       "remove the --");
    }

    const auto equals = word.find('=');
    const std::string name = flag_name(flags, word.substr(0, equals));
    const Flag* flag = find_flag(flags, name);
    // torch.distributed.launch passes --local-rank, which the environment gives as well.
    const bool known = flag != nullptr || name == "config" || name == "local-rank";
    if (!known || !word.starts_with("--")) refuse_argument(word, flags);

    const std::string source = "--" + name;
    const bool may_be_bare = flag != nullptr && flag->bare_means_true;
    const bool repeats = flag != nullptr && flag->repeats;  // An item may itself be a flag.
    const bool value_follows =
        next != arguments.end() && (repeats ? *next != "--" : can_be_value(*next));
    std::string text = "true";
    if (equals != std::string::npos) {
      text = word.substr(equals + 1);
    } else if (value_follows && (!may_be_bare || positionals == nullptr)) {
      text = *next++;
    } else if (!may_be_bare) {
      throw UsageError(source + " needs a value", fmt::format("write {} VALUE", source));
    }

    if (repeats) {
      add_item(command_line, *flag, text, source);
    } else if (flag != nullptr) {
      command_line[name] = {.flag = flag,
                            .value = flag->read(text, source),
                            .source = source,
                            .is_by_alias = name != canonical_name(word.substr(0, equals))};
    } else if (name == "config") {
      if (text.empty()) throw UsageError("--config was given an empty name", "name a file");
      levels.push_back(read_config(expand_home(text), flags));
    }
  }
  levels.push_back(std::move(command_line));
  return levels;
}

void apply_level(const Level& level, FlagSet& set) {
  for (const auto& [name, assignment] : level) {
    assignment.flag->set(assignment.value);
    set.given[name] = !assignment.unsets();
    if (assignment.is_by_alias) set.by_alias.insert(name);
    if (assignment.unsets()) set.unset.insert(name);
  }
}

}  // namespace lockstep::options
