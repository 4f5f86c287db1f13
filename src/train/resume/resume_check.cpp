#include "train/resume/resume_check.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>

#include "base/console.h"
#include "base/text.h"

namespace lockstep {
namespace {

/// "--learning-rate" as "learning-rate", and "the training data" as "training-data".
std::string change_name(std::string setting) {
  setting.erase(0, setting.starts_with("--") ? 2 : setting.starts_with("the ") ? 4 : 0);
  setting = setting.substr(0, setting.find(" ("));
  std::erase(setting, '\'');
  std::ranges::replace(setting, ' ', '-');
  std::ranges::replace(setting, '_', '-');
  return to_lower(setting);
}

/// Whether the checkpoint's tensors and position still mean something after the change.
bool can_go_on(const std::string& setting, const std::string& before, const std::string& now) {
  static const std::set<std::string> never = {"accumulate-grad-batches",
                                              "batch-size",
                                              "global-batch-size",
                                              "model",
                                              "number-of-ranks-reading-the-stream",
                                              "number-of-trainable-tensors",
                                              "seed",
                                              "shuffle"};
  const auto kind = [](const std::string& text) {
    return text.substr(0, text.find_first_of(" ("));
  };
  return setting == "the optimizer" ? kind(before) == kind(now)
                                    : !never.contains(change_name(setting));
}

}  // namespace

std::vector<Change> find_changes(const FixedSettings& before, const FixedSettings& now) {
  std::vector<Change> changes;
  for (const auto& [setting, value] : now) {
    const auto old = before.find(setting);
    if (old == before.end() || old->second == value) continue;
    const std::string name = change_name(setting);
    changes.push_back({name, fmt::format("{} was {} and is now {}", setting, old->second, value),
                       can_go_on(setting, old->second, value)});
  }
  return changes;
}

void check_changes(const std::vector<Change>& changes, const std::set<std::string>& accepted,
                   const Path& checkpoint) {
  // A flag such as --learning-rate shows again in the optimizer, which need not be named too.
  const auto is_of_flag = [](const Change& change) { return change.description.starts_with("--"); };
  const bool has_flag = std::ranges::any_of(changes, is_of_flag);
  std::string lines;
  std::vector<std::string> names;
  for (const Change& change : changes) {
    const bool follows = has_flag && !is_of_flag(change) &&
                         (change.name == "optimizer" || change.name == "schedule");
    const bool is_accepted = accepted.contains(change.name) || (follows && !accepted.empty());
    if (!change.can_be_accepted || !is_accepted) lines += "\n  " + change.description;
    if (!follows && std::ranges::count(names, change.name) == 0) names.push_back(change.name);
  }
  if (lines.empty()) {
    for (const Change& change : changes) console::warn("accepted: " + change.description);
    return;
  }
  std::string remedy =
      "restore the old values, or choose a new --run-dir (--init-weights carries the weights over)";
  if (std::ranges::all_of(changes, &Change::can_be_accepted)) {
    remedy += "; to go on all the same, add --accept-change " + join(names, ",");
  }
  throw UsageError(fmt::format("cannot resume from {}, since training would change:{}",
                               checkpoint.string(), lines),
                   remedy);
}

std::string describe_sources(const DataSources& data) {
  std::vector<std::string> parts;
  for (const auto& source : data) {
    if (std::string own = source->description(); !own.empty()) {
      parts.push_back(std::move(own));
      continue;
    }
    const std::string content = source->fingerprint();
    parts.push_back((source->size() ? count_of(*source->size(), "sample") : "a stream") +
                    (content.empty() ? "" : " (content " + content + ")"));
  }
  return parts.empty() ? "none" : join(parts, " and ");
}

}  // namespace lockstep
