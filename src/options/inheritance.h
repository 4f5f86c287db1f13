#pragma once
#include <lockstep/flags.h>
#include <lockstep/options.h>

#include <map>
#include <set>
#include <string>
#include <vector>

/// What a resume is not given, it takes from the run's record, so that neither a shorter command
/// nor a changed default alters a stored run.
namespace lockstep {

/// JSON scalars by flag name.
using SettingValues = std::map<std::string, std::string>;

struct RecordedSettings {
  bool has_checkpoint = false;
  SettingValues values{};
  std::set<std::string> set_in_code{};  ///< As `settings_in_code` gave them then.
};

/// The Trainer options that shape training and that the program itself has set. Code cannot be
/// asked whether it names a default, but one of these that is later back at its default was
/// changed.
[[nodiscard]] std::set<std::string> settings_in_code(const TrainerOptions& options,
                                                     const Flags& flags);

/// The recorded values that are to replace present ones. Those that the user or the program gave
/// stay, and so do secrets, which no record holds.
[[nodiscard]] SettingValues choose_inherited(const RecordedSettings& record,
                                             const TrainerOptions& options, const Flags& flags);

/// Sets them, in `options` and in the flags' variables, and returns each as "--name value".
/// Throws UsageError for a value that its flag does not take.
std::vector<std::string> apply_inherited(const SettingValues& values, TrainerOptions& options,
                                         const Flags& flags);

}  // namespace lockstep
