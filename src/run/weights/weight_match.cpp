#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>

#include "base/shell_word.h"
#include "base/text.h"
#include "run/io/bytes.h"
#include "run/weights/weights.h"

namespace lockstep {
namespace {

using Prefixes = std::pair<std::string, std::string>;  // To strip, and to add.

std::string unwrapped(const std::string& name) {
  std::vector<std::string> parts = split(name, '.');
  std::erase_if(parts, [](const std::string& part) {
    return part == "_orig_mod" || part == "_checkpoint_wrapped_module" ||
           part == "_fsdp_wrapped_module";
  });
  return join(parts, ".");
}

/// Whether it is the step counter of a batch norm that `names` has.
bool is_counter_in(const auto& names, const std::string& name) {
  constexpr std::string_view kCounter = "num_batches_tracked";
  return name.ends_with(kCounter) &&
         names.contains(name.substr(0, name.size() - kCounter.size()) + "running_mean");
}

std::string renamed(const std::string& given, std::string_view strip, const std::string& add) {
  // A wrapper may stand before the prefix or within it.
  const std::string plain = unwrapped(given);
  std::string_view name = !given.starts_with(strip) && plain.starts_with(strip) ? plain : given;
  if (!strip.empty() && name.starts_with(strip)) {
    name.remove_prefix(strip.size());
    if (name.starts_with('.')) name.remove_prefix(1);  // "model" was meant as "model.".
  }
  return add + std::string(name);
}

/// The prefixes that turn `found` into `wanted`, if the two end in the same dotted parts.
std::optional<Prefixes> prefixes_between(std::string_view found, std::string_view wanted) {
  std::size_t shared = 0;
  for (std::size_t length = 1; length <= std::min(found.size(), wanted.size()); ++length) {
    if (found[found.size() - length] != wanted[wanted.size() - length]) break;
    const auto starts_part = [&](std::string_view name) {
      return name.size() == length || name[name.size() - length - 1] == '.';
    };
    if (starts_part(found) && starts_part(wanted)) shared = length;
  }
  if (shared == 0) return std::nullopt;
  return Prefixes(found.substr(0, found.size() - shared), wanted.substr(0, wanted.size() - shared));
}

/// The few renamings that would supply the most of a sample of the missing names.
std::vector<Prefixes> likely_prefixes(const std::vector<std::string>& missing,
                                      const HostTensors& found) {
  constexpr std::size_t sample_size = 32;
  constexpr std::size_t shortlist_size = 8;
  std::map<Prefixes, int> votes;
  for (std::size_t i = 0; i < missing.size(); i += 1 + (missing.size() / sample_size)) {
    for (const auto& [name, tensor] : found) {
      if (const auto prefixes = prefixes_between(name, missing[i])) ++votes[*prefixes];
    }
  }
  std::vector<std::pair<Prefixes, int>> ranked(votes.begin(), votes.end());
  std::ranges::stable_sort(ranked, {}, [](const auto& entry) {
    return std::pair(-entry.second, entry.first.first.size() + entry.first.second.size());
  });
  ranked.resize(std::min(ranked.size(), shortlist_size));
  std::vector<Prefixes> shortlist;
  shortlist.reserve(ranked.size());
  for (auto& [prefixes, count] : ranked) shortlist.push_back(std::move(prefixes));
  return shortlist;
}

WeightMatch compare(const TensorShapes& wanted, const HostTensors& found) {
  WeightMatch match;
  for (const auto& [name, shape] : wanted) {
    const auto tensor = found.find(name);
    if (tensor == found.end()) {
      if (!is_counter_in(found, name)) match.missing.push_back(name);
    } else if (tensor->second.shape == shape) {
      ++match.fitting;
    } else {
      match.misshapen.push_back(name);
      match.shapes.push_back(fmt::format("{} in the file, {} in the model",
                                         describe_shape(tensor->second.shape),
                                         describe_shape(shape)));
    }
  }
  for (const auto& [name, tensor] : found) {
    if (!wanted.contains(name) && !is_counter_in(wanted, name)) match.unexpected.push_back(name);
  }
  return match;
}

std::optional<WeightMatch::Renaming> find_renaming(const TensorShapes& wanted,
                                                   const HostTensors& found,
                                                   const WeightMatch& as_is) {
  std::optional<WeightMatch::Renaming> best;
  auto best_merit = std::pair(as_is.fitting, as_is.misshapen.size());
  for (const auto& [strip, add] : likely_prefixes(as_is.missing, found)) {
    WeightMatch match;
    try {
      match = compare(wanted, rename_weights(found, strip, add));
    } catch (const UsageError&) {
      continue;  // Two names would become one.
    }
    // Any two models share a `weight` or two by chance.
    const bool convincing = (match.missing.empty() && match.unexpected.empty()) ||
                            2 * match.fitting > std::min(wanted.size(), found.size());
    const auto merit = std::pair(match.fitting, match.misshapen.size());
    if (!convincing || merit <= best_merit) continue;
    best = {strip, add, match.exact()};
    best_merit = merit;
  }
  return best;
}

}  // namespace

HostTensors rename_weights(HostTensors tensors, const std::string& strip_prefix,
                           const std::string& add_prefix) {
  HostTensors result;
  for (auto& [name, tensor] : tensors) {
    const auto [place, is_new] =
        result.try_emplace(renamed(name, strip_prefix, add_prefix), std::move(tensor));
    if (is_new) continue;
    throw UsageError(fmt::format("without the prefix '{}', two tensors would be named '{}'",
                                 printable(strip_prefix), printable(place->first)),
                     "strip another prefix, or none");
  }
  return result;
}

HostTensors unwrap_names(HostTensors tensors, const TensorShapes& model) {
  HostTensors result;
  for (auto& [name, tensor] : tensors) {
    const std::string plain = unwrapped(name);
    const bool stays = model.contains(name) || tensors.contains(plain) || result.contains(plain);
    result[stays ? name : plain] = std::move(tensor);
  }
  return result;
}

bool WeightMatch::exact() const {
  return missing.empty() && unexpected.empty() && misshapen.empty();
}

std::string WeightMatch::describe() const {
  constexpr std::size_t max_listed = 12;
  std::string text;
  const auto list = [&](std::string_view title, const std::vector<std::string>& names,
                        const std::vector<std::string>& notes) {
    if (names.empty()) return;
    text += fmt::format("{}  {} ({}): ", text.empty() ? "" : "\n", title, names.size());
    for (std::size_t i = 0; i < std::min(names.size(), max_listed); ++i) {
      text += (i == 0 ? "" : ", ") + printable(names[i]);
      if (i < notes.size()) text += " (" + notes[i] + ")";
    }
    if (names.size() > max_listed) text += fmt::format(" and {} more", names.size() - max_listed);
  };
  list("missing from the file", missing, {});
  list("unexpected in the file", unexpected, {});
  list("misshapen", misshapen, shapes);
  return text;
}

std::string WeightMatch::remedy() const {
  const std::string lenient = "--init-weights-strict false to load only the tensors that fit";
  if (!better) return "use weights saved from this model, or pass " + lenient;
  std::string text = "pass";
  if (!better->strip_prefix.empty()) {
    text += " --init-weights-strip-prefix " + shell_word(printable(better->strip_prefix));
  }
  if (!better->add_prefix.empty()) {
    text += " --init-weights-add-prefix " + shell_word(printable(better->add_prefix));
  }
  return better->exact ? text : text + " together with " + lenient;
}

WeightMatch match_weights(const TensorShapes& wanted_shapes, const HostTensors& found) {
  WeightMatch match = compare(wanted_shapes, found);
  if (!match.unexpected.empty()) match.better = find_renaming(wanted_shapes, found, match);
  return match;
}

}  // namespace lockstep
