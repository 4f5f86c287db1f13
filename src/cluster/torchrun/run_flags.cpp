#include "cluster/torchrun/run_flags.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "base/text.h"

namespace lockstep {
namespace {

struct Flag {
  std::string_view name;
  std::string_view value;  ///< What --help calls it; empty for a switch.
  std::string_view help;   ///< Empty for those that are known only to be refused.
  char letter = 0;
};

constexpr auto kFlags = std::to_array<Flag>({
    {"nproc-per-node", "N", "Ranks on this node: a number, gpu, cpu or auto [1]"},
    {"nnodes", "N", "Nodes [1; under srun, its tasks]"},
    {"standalone", "", "One node, on loopback and a free port"},
    {"node-rank", "N", "This node's index, for static rendezvous [0]"},
    {"master-addr", "HOST", "Node 0, for static rendezvous [127.0.0.1]"},
    {"master-port", "PORT", "Its port [29500; on one node, a free one]"},
    {"rdzv-backend", "NAME", "static, or c10d to have the nodes numbered [static]"},
    {"rdzv-endpoint", "HOST[:PORT]", "Where the nodes meet [c10d's port: 29400]"},
    {"rdzv-id", "ID", "The job's name, equal on all nodes [a fresh one]"},
    {"rdzv-conf", "K=V,...", "join_timeout [600], read_timeout [60], is_host"},
    {"local-addr", "HOST", "On node 0, the address to give ranks as MASTER_ADDR"},
    {"max-restarts", "N", "Times to start all ranks again after a failure [0]"},
    {"shutdown-timeout", "SECONDS", "Wait before SIGKILL [30 after a signal, 15 after a failure]"},
    {"signals-to-handle", "SIG,...", "Stop on these too, besides TERM, INT, HUP and QUIT"},
    {"monitor-interval", "SECONDS", "Always met: a rank's exit is noticed at once"},
    {"exit-barrier-timeout", "SECONDS", "Always met: a finished node waits while others are alive"},
    {"module", "", "PROGRAM is a Python module", 'm'},
    {"run-path", "", "PROGRAM is a Python script, whatever its name"},
    {"no-python", "", "PROGRAM is run directly, even if its name ends in .py"},
    {"role", "NAME", "The value of ROLE_NAME [default]"},
    {"log-dir", "DIR", "Where --redirects and --tee write [a temporary directory]"},
    {"redirects", "STREAMS", "To files alone: 1 stdout, 2 stderr, 3 both; or 0:1,1:3", 'r'},
    {"tee", "STREAMS", "To files and to the console", 't'},
    {"local-ranks-filter", "N,...", "Show only these local ranks' output"},
    {"log-line-prefix-template", "TEXT", "With ${rank}, ${local_rank}, ${role_name}, ${hostname}"},
    {"print-completion", "SHELL", "Print a completion script for bash, zsh or tcsh"},
    {"help", "", "Show this", 'h'},
    {"start-method", "NAME", ""},
    {"event-log-handler", "NAME", ""},
    {"logs-specs", "NAME", ""},
    {"numa-binding", "NAME", ""},
    {"virtual-local-rank", "", ""},
    {"duplicate-stdout-filters", "TEXT", ""},
    {"duplicate-stderr-filters", "TEXT", ""},
});

const Flag& find_flag(const std::string& spelling) {
  std::string name = spelling.substr(std::min(spelling.find_first_not_of('-'), spelling.size()));
  std::ranges::replace(name, '_', '-');
  const bool is_long = spelling.starts_with("--");
  std::vector<std::string> all;
  std::vector<std::string> abbreviated;
  const Flag* match = nullptr;
  for (const Flag& flag : kFlags) {
    if (is_long ? flag.name == name : name == std::string(1, flag.letter)) return flag;
    all.push_back(fmt::format("--{}", flag.name));
    if (is_long && flag.name.starts_with(name)) {
      abbreviated.push_back(all.back());
      match = &flag;
    }
  }
  if (abbreviated.size() == 1) return *match;
  if (!abbreviated.empty()) {
    throw UsageError(spelling + " is short for several flags",
                     "write one of " + join(abbreviated, ", "));
  }
  const auto guess = closest_word("--" + name, all);
  throw UsageError("lockstep run has no flag " + spelling,
                   guess ? "did you mean " + *guess + "?"
                         : "a program's own flags go after its name; see lockstep run --help");
}

void read_variables(RunFlags& flags, const Environment& env) {
  for (const Flag& flag : kFlags) {
    std::string name = "PET_";
    for (const char c : flag.name) name += c == '-' ? '_' : static_cast<char>(std::toupper(c));
    const std::string whole = variable(env, name);
    const std::string text(flag.value == "TEXT" ? std::string_view(whole) : trim(whole));
    if (text.empty() || flag.name == "help" || flag.name == "print-completion") continue;
    const std::string origin = fmt::format("{}={}", name, text);
    if (flag.value.empty() && !parse_int(text)) {
      throw UsageError(origin + " is not a number", "set it to 1 for on, or 0 for off");
    }
    if (!flag.value.empty() || parse_int(text) != 0) {
      flags.given.try_emplace(std::string(flag.name), RunFlags::Value{text, origin});
    }
  }
}

}  // namespace

void RunFlags::Value::refuse(const std::string& problem, const std::string& remedy) const {
  throw UsageError(fmt::format("{}: {}", origin, problem), remedy);
}

int RunFlags::Value::whole_number(int low, int high) const {
  const auto number = parse_int(text);
  if (!number || *number < low || *number > high) {
    refuse(fmt::format("'{}' is not allowed here", text),
           fmt::format("give a whole number from {} to {}", low, high));
  }
  return static_cast<int>(*number);
}

std::chrono::duration<double> RunFlags::Value::seconds() const {
  const double number = parse_double(text).value_or(-1);
  if (number >= 0 && number <= 1e9) return std::chrono::duration<double>(number);
  refuse(fmt::format("'{}' is not a time", text), "give a number of seconds from 0 to 1e9");
}

const RunFlags::Value* RunFlags::find(const std::string& name) const {
  const auto found = given.find(name);
  return found == given.end() ? nullptr : &found->second;
}

RunFlags read_run_flags(const std::vector<std::string>& arguments, const Environment& env) {
  RunFlags flags;
  auto word = arguments.begin();
  while (word != arguments.end() && word->size() > 1 && word->starts_with('-')) {
    const std::string& argument = *word++;
    if (argument == "--") break;
    // The value may be attached, as in --tee=3 and -t3.
    const bool letter_and_digit =
        argument.size() > 2 && argument[1] != '-' && parse_int(argument.substr(2, 1));
    const std::size_t name_end = letter_and_digit ? 2 : argument.find('=');
    const std::string spelling = argument.substr(0, name_end);
    const Flag& flag = find_flag(spelling);

    RunFlags::Value value{"1", spelling};
    if (name_end != std::string::npos) {
      if (flag.value.empty()) throw UsageError(spelling + " takes no value", "write " + spelling);
      value = {argument.substr(name_end + (letter_and_digit ? 0 : 1)), argument};
    } else if (!flag.value.empty()) {
      if (word == arguments.end() || word->starts_with("--")) {
        throw UsageError(spelling + " needs a value",
                         fmt::format("write {} {}", spelling, flag.value));
      }
      value = {*word, fmt::format("{} {}", spelling, *word)};
      ++word;
    }
    flags.given[std::string(flag.name)] = std::move(value);
  }
  flags.program.assign(word, arguments.end());
  read_variables(flags, env);
  return flags;
}

std::string run_completion(const RunFlags::Value& shell) {
  std::vector<std::string> names;
  for (const Flag& flag : kFlags) {
    if (!flag.help.empty()) names.emplace_back(flag.name);
  }
  if (shell.text == "tcsh") return fmt::format("complete lockstep 'c/--/({})/'", join(names, " "));
  if (shell.text != "bash" && shell.text != "zsh") {
    shell.refuse("there is no script for that shell", "give bash, zsh or tcsh");
  }
  return fmt::format("{}complete -o default -W '--{}' lockstep",
                     shell.text == "zsh" ? "autoload -U +X bashcompinit && bashcompinit\n" : "",
                     join(names, " --"));
}

std::string run_help() {
  std::string text =
      "Usage: lockstep run [FLAGS] PROGRAM [ARGUMENTS...]\n\n"
      "Starts a program's ranks with torchrun's flags and variables. A .py file runs under\n"
      "Python. Each flag's default may be set by a variable such as PET_NPROC_PER_NODE.\n";
  for (const Flag& flag : kFlags) {
    if (flag.help.empty()) continue;
    const std::string letter = flag.letter != 0 ? fmt::format("-{}, ", flag.letter) : "";
    text += fmt::format("\n  {:<31} {}", fmt::format("{}--{} {}", letter, flag.name, flag.value),
                        flag.help);
  }
  return text;
}

}  // namespace lockstep
