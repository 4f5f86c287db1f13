#pragma once
#include <string>
#include <vector>

#include "options/flag.h"
#include "options/settings.h"

namespace lockstep::options {

/// A checked value for a flag.
struct Assignment {
  const Flag* flag = nullptr;
  Flag::Value value{};
  std::string source{};  ///< "--seed" or "run.yaml:3: seed".
  bool is_list = false;
  bool is_by_alias = false;

  [[nodiscard]] bool unsets() const { return std::holds_alternative<std::monostate>(value); }
};

/// All that one config file, or the command line, assigns: at most one value a flag.
using Level = std::map<std::string, Assignment>;

/// Prints the answer to --help or --version, if `arguments` ask for one.
[[nodiscard]] ParseOutcome answer_questions(const std::vector<std::string>& arguments,
                                            const std::string& usage,
                                            const std::string& description, const FlagList& flags);

/// Reads the config files that `arguments` name and then the arguments themselves, one level each,
/// the weakest first. Changes no flag's variable. Throws UsageError.
[[nodiscard]] std::vector<Level> read_levels(const std::vector<std::string>& arguments,
                                             const FlagList& flags,
                                             std::vector<std::string>* positionals);

/// Stores the level's values in their variables, and notes in `set` which flags were given.
void apply_level(const Level& level, FlagSet& set);

}  // namespace lockstep::options
