#include "options/inheritance.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/shell_word.h"
#include "options/settings.h"
#include "options/trainer_flags.h"

namespace lockstep {
namespace {

using options::Flag;
using options::FlagSet;

/// Whoever gives the first of a pair does not want the second from an earlier start, unless that
/// had both.
constexpr std::pair<const char*, const char*> kAlternatives[] = {
    {"batch-size", "global-batch-size"},
    {"global-batch-size", "batch-size"},
    {"max-epochs", "max-steps"},
    {"max-steps", "max-epochs"}};

bool is_typed(const FlagSet& set, const std::string& name) {
  const auto found = set.given.find(name);
  return found != set.given.end() && found->second;
}

/// The Trainer options that the user did not give, and that differ from the library's defaults.
std::set<std::string> changed_by_program(const TrainerOptions& options, const FlagSet& set) {
  if (set.inherits_defaults) return {};
  const Settings usual = record_settings({}, nullptr);
  std::set<std::string> names;
  for (const auto& [name, setting] : record_settings(options, nullptr)) {
    if (setting.json != usual.at(name).json && !is_typed(set, name)) names.insert(name);
  }
  return names;
}

std::string json_of_default(const Flag& flag) {
  const auto as_json = []<typename Value>(const Value& value) {
    if constexpr (std::same_as<Value, std::monostate>) {
      return nlohmann::json();
    } else {
      return nlohmann::json(value);
    }
  };
  return std::visit(as_json, flag.default_value).dump();
}

}  // namespace

std::set<std::string> settings_in_code(const TrainerOptions& options, const Flags& flags) {
  std::set<std::string> names = changed_by_program(options, FlagSet::of(flags));
  const Settings settings = record_settings(options, nullptr);
  std::erase_if(names, [&](const std::string& name) { return !settings.at(name).shapes_training; });
  return names;
}

SettingValues choose_inherited(const RecordedSettings& record, const TrainerOptions& options,
                               const Flags& flags) {
  const FlagSet& set = FlagSet::of(flags);
  const std::set<std::string> in_code = changed_by_program(options, set);
  const auto is_given = [&](const std::string& name) {
    return is_typed(set, name) || in_code.contains(name) || record.set_in_code.contains(name);
  };
  const Settings now = record_settings(options, &flags);
  const auto differs = [&](const std::string& name) {
    return record.values.contains(name) && record.values.at(name) != now.at(name).json;
  };

  SettingValues chosen;
  TrainerOptions copy = options;
  for (const Flag& flag : options::all_flags(copy, &flags)) {
    if (!(flag.from_program ? set.inherits_defaults : flag.inherited) || is_given(flag.name))
      continue;
    if (differs(flag.name)) {
      const std::string& json = record.values.at(flag.name);
      if (json.find("***") == std::string::npos) chosen[flag.name] = json;
    } else if (record.has_checkpoint && flag.from_program && flag.shapes_training &&
               !record.values.contains(flag.name) && flag.get() != flag.default_value) {
      chosen[flag.name] = json_of_default(flag);
    }
  }
  for (const std::string& name : set.unset) {  // For these, "none" means the run's own.
    if (name != "seed" && !name.ends_with("batch-size")) chosen.erase(name);
  }
  const auto was_set = [&](const std::string& name) {
    return record.values.contains(name) && record.values.at(name) != "null";
  };
  for (const auto& [first, second] : kAlternatives) {
    if (is_given(first) && !(was_set(first) && was_set(second))) chosen.erase(second);
  }
  if (is_given("monitor") && differs("monitor")) chosen.erase("monitor-mode");
  // The bits of a deterministic run depend on its threads.
  const bool deterministic = options.deterministic || chosen.contains("deterministic");
  if (deterministic && !is_given("threads") && differs("threads")) {
    chosen["threads"] = record.values.at("threads");
  }
  return chosen;
}

std::vector<std::string> apply_inherited(const SettingValues& values, TrainerOptions& options,
                                         const Flags& flags) {
  std::vector<std::string> applied;
  for (const Flag& flag : options::all_flags(options, &flags)) {
    const auto found = values.find(flag.name);
    // Another host may have been given a path of its own.
    const bool is_path = flag.kind == Flag::Kind::kPath;
    if (found == values.end() || (is_path && is_typed(FlagSet::of(flags), flag.name))) continue;
    const auto json = nlohmann::json::parse(found->second);
    const std::string text = json.is_string() ? json.get<std::string>() : json.dump();
    if (json.is_null()) {
      if (flag.may_be_unset) flag.set({});
    } else if (text.empty() && (is_path || flag.kind == Flag::Kind::kText)) {
      flag.set(text);
    } else {
      flag.set(flag.read(text, "the run's recorded --" + flag.name));
    }
    applied.push_back("--" + flag.name + " " + (json.is_null() ? "none" : shell_word(text)));
  }
  check_options(options);
  return applied;
}

}  // namespace lockstep
