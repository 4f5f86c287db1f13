#include "cluster/torchrun/run_flags.h"

#include <fmt/format.h>
#include <getopt.h>
#include <lockstep/error.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <deque>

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
    {"nnodes", "N",
     "Nodes, or MIN:MAX for a job that shrinks and grows [1; under srun, its tasks]"},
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

/// `kFlags` as getopt_long takes them.
class GetoptTable {
 public:
  GetoptTable() {
    for (const Flag& flag : kFlags) {
      const int takes = flag.value.empty() ? no_argument : required_argument;
      for (const char separator : {'-', '_'}) {
        std::string& name = names_.emplace_back(flag.name);
        std::ranges::replace(name, '-', separator);
        options_.push_back({name.c_str(), takes, nullptr, code_of(flag)});
      }
      if (flag.letter != 0) (letters_ += flag.letter) += flag.value.empty() ? "" : ":";
    }
    options_.push_back({});
  }

  [[nodiscard]] int next(std::vector<char*>& words) const {
    return ::getopt_long(static_cast<int>(words.size()), words.data(), letters_.c_str(),
                         options_.data(), nullptr);
  }

  /// Null if no flag has that code.
  [[nodiscard]] static const Flag* find(int code) {
    const auto* const flag = std::ranges::find(kFlags, code, code_of);
    return flag == kFlags.end() ? nullptr : flag;
  }

 private:
  static int code_of(const Flag& flag) {
    return flag.letter != 0 ? flag.letter : 256 + static_cast<int>(&flag - kFlags.data());
  }

  std::string letters_ = "+:";  // Stop at the program's name, and print no errors.
  std::deque<std::string> names_;
  std::vector<option> options_;
};

[[noreturn]] void refuse_unknown_flag(const std::string& spelling) {
  std::string name =
      "--" + spelling.substr(std::min(spelling.find_first_not_of('-'), spelling.size()));
  std::ranges::replace(name, '_', '-');
  std::vector<std::string> all;
  std::vector<std::string> abbreviated;
  for (const Flag& flag : kFlags) {
    all.push_back(fmt::format("--{}", flag.name));
    if (all.back().starts_with(name)) abbreviated.push_back(all.back());
  }
  if (spelling.starts_with("--") && abbreviated.size() > 1) {
    throw UsageError(spelling + " is short for several flags",
                     "write one of " + join(abbreviated, ", "));
  }
  const auto guess = closest_word(name, all);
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
  std::vector<std::string> line{"lockstep run"};
  line.insert(line.end(), arguments.begin(), arguments.end());
  std::vector<char*> words;
  words.reserve(line.size());
  for (std::string& word : line) words.push_back(word.data());

  RunFlags flags;
  const GetoptTable table;
  optind = 0;  // Makes getopt_long start afresh, from word 1.
  for (int at = 1, code = 0; (code = table.next(words)) != -1; at = optind) {
    const std::string spelling = line[at].substr(0, line[at].find('='));
    const Flag* const flag = GetoptTable::find(code == '?' || code == ':' ? optopt : code);
    if (flag == nullptr) refuse_unknown_flag(spelling);
    if (code == '?') throw UsageError(spelling + " takes no value", "write " + spelling);
    const bool is_two_words = optind == at + 2;
    if (code == ':' || (is_two_words && line[at + 1].starts_with("--"))) {
      throw UsageError(spelling + " needs a value",
                       fmt::format("write {} {}", spelling, flag->value));
    }
    RunFlags::Value value{flag->value.empty() ? "1" : optarg, line[at]};
    if (is_two_words) value.origin += " " + value.text;
    if (spelling.size() == 2 && spelling != line[at]) value.text.erase(0, 1);  // As in -t=3.
    flags.given[std::string(flag->name)] = std::move(value);
  }
  flags.program.assign(line.begin() + optind, line.end());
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
