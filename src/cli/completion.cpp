#include "cli/completion.h"

#include <lockstep/error.h>

#include "base/os/environment.h"
#include "base/text.h"
#include "options/command.h"
#include "run/terminal/follow.h"

namespace lockstep::cli {
namespace {

constexpr const char* kForZsh =
    "(( $+functions[compdef] )) || { autoload -U compinit && compinit; }\n"
    "autoload -U +X bashcompinit && bashcompinit\n";

// It reads the flags and their choices from the help, so it suits whichever version is installed.
constexpr const char* kFunction =
    R"sh(_lockstep_help() { "${COMP_WORDS[0]}" help "${COMP_WORDS[1]}" 2>/dev/null; }
_lockstep() {
  local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD-1]} offers= i
  for ((i = 1; i < COMP_CWORD; i++)); do
    [[ ${COMP_WORDS[i]} != -- ]] || return 0
  done
  if [[ $word == = ]]; then word=; elif [[ $before == = ]]; then before=${COMP_WORDS[COMP_CWORD-2]}; fi
  if [[ $COMP_CWORD == 1 || ($COMP_CWORD == 2 && $before == help) ]]; then
    offers=$_lockstep_commands
  elif [[ $word == -* ]]; then
    offers=$(_lockstep_help | awk '/^  -/ { print ($1 ~ /,$/ ? $2 : $1) }')
  elif [[ $COMP_CWORD == 2 && $before == completion ]]; then
    offers='bash zsh'
  elif [[ $before == --* ]]; then
    offers=$(_lockstep_help | awk -v flag="$before" '
      /^  -/ && $1 == flag && $2 ~ /^[a-z0-9].*[|]/ { gsub(/[|]|NAME/, " ", $2); print $2 }')
  fi
  COMPREPLY=($(compgen -W "$offers" -- "$word"))
}
complete -o default -F _lockstep lockstep)sh";

}  // namespace

int print_completion(const std::vector<std::string>& arguments,
                     const std::vector<std::string>& commands) {
  Flags flags(
      "Prints a script that completes commands, flags and their choices. In ~/.bashrc:\n\n"
      "  eval \"$(lockstep completion bash)\"");
  const std::string usage = "lockstep completion bash|zsh";
  std::vector<std::string> shells;
  if (parse_command(usage, arguments, flags, &shells) == ParseOutcome::kAnswered) return 0;
  if (shells.empty()) shells.push_back(Path(variable(current_environment(), "SHELL")).filename());
  if (shells.size() > 1 || (shells[0] != "bash" && shells[0] != "zsh")) {
    throw UsageError("there is no script for the shell '" + join(shells, " ") + "'", usage);
  }
  to_standard_output(std::string(shells[0] == "zsh" ? kForZsh : "") + "_lockstep_commands='" +
                     join(commands, " ") + "'\n" + kFunction + '\n');
  return 0;
}

}  // namespace lockstep::cli
