#pragma once
#include <map>
#include <string>
#include <vector>

namespace lockstep {

class Flags;
struct TrainerOptions;

/// One option's value, as a run records it.
struct Setting {
  std::string json;              ///< A JSON scalar; "null" when unset. Secrets are masked.
  bool shapes_training = false;  ///< A resume must not change it.
  bool from_program = false;     ///< The program's own flag, and so a hyperparameter.
  bool is_flag = true;           ///< False for a value that the program only records.
};

/// The key under which hparams.json lists the keys that --config is to pass over.
inline constexpr const char* kNotFlagsKey = "not-flags";

/// By flag name, with dashes and no leading "--".
using Settings = std::map<std::string, Setting>;

/// A setting's JSON scalar, with any secret in it masked.
[[nodiscard]] std::string redact_json(const std::string& name, const std::string& json);

/// Every Trainer option and, if given, every flag of the program.
[[nodiscard]] Settings record_settings(const TrainerOptions& options, const Flags* flags);

/// Throws UsageError for a value out of range or for options that contradict each other.
void check_options(const TrainerOptions& options);

enum class ParseOutcome { kRun, kAnswered };  ///< kAnswered: --help or --version was printed.

/// Applies --config and then the command line (without the program's name) to `options` and to the
/// variables bound to `flags`, and checks the result. Throws UsageError.
[[nodiscard]] ParseOutcome parse_command_line(const std::string& program,
                                              const std::vector<std::string>& arguments,
                                              TrainerOptions& options, Flags& flags);

}  // namespace lockstep
