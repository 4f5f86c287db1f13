#include "vision/job/train_help.h"

#include <lockstep/error.h>

#include <map>

#include "options/help.h"
#include "options/settings.h"
#include "options/trainer_flags.h"
#include "vision/job/train_flags.h"

namespace lockstep::vision {
namespace {

/// By name, the values of the flags that were not given. None if the arguments make no sense.
std::map<std::string, options::Flag::Value> defaults_beside(
    const std::vector<std::string>& arguments, TrainerOptions options) {
  Job job;
  Flags flags = flags_for(job);
  try {
    (void)parse_command_line("lockstep train", arguments, options, flags);
    resolve_defaults(job, options, flags);
  } catch (const UsageError&) {
    return {};
  }
  if (job.is_of_timm()) job.image_size.reset();  // Only timm knows it.
  std::map<std::string, options::Flag::Value> values;
  for (const options::Flag& flag : options::all_flags(options, &flags)) {
    if (!flags.given(flag.name)) values[flag.name] = flag.get();
  }
  return values;
}

}  // namespace

std::string train_help(std::vector<std::string> arguments, const TrainerOptions& defaults) {
  std::erase_if(arguments, [](const std::string& word) {
    return word == "--version" || options::asks_for_help(word);
  });
  auto values = defaults_beside(arguments, defaults);
  if (values.empty()) {
    arguments.clear();
    values = defaults_beside(arguments, defaults);
  }
  arguments.insert(arguments.begin(), {"--train-images", "."});
  const auto for_folders = defaults_beside(arguments, defaults);

  Job job;
  TrainerOptions options = defaults;
  const Flags flags = flags_for(job);
  options::FlagList all = options::all_flags(options, &flags);
  for (options::Flag& flag : all) {
    if (flag.name == "max-epochs") flag.help = "Epochs to train; -1: no limit";
    if (!values.contains(flag.name)) continue;
    flag.default_value = values.at(flag.name);
    const auto other = for_folders.find(flag.name);
    if (other == for_folders.end() || other->second == flag.default_value ||
        other->second == options::Flag::Value{}) {
      continue;
    }
    const bool is_set = flag.default_value != options::Flag::Value{};
    flag.default_text = (is_set ? options::spell(flag.default_value) + "; " : "") +
                        options::spell(other->second) + " with --train-images";
  }
  return options::format_help("lockstep train [FLAGS]", options::FlagSet::of(flags).description,
                              all);
}

}  // namespace lockstep::vision
