#include <fmt/format.h>
#include <lockstep/error.h>

#include <array>
#include <cstdio>
#include <cstdlib>

#include "base/console.h"
#include "base/text.h"
#include "base/version.h"
#include "cli/commands.h"
#include "cli/completion.h"

namespace lockstep::cli {
namespace {

struct Command {
  const char* name;
  int (*run)(const std::vector<std::string>&);
  const char* summary;
};

int show_help(const std::vector<std::string>& arguments);
int show_completion(const std::vector<std::string>& arguments);

constexpr auto kCommands = std::to_array<Command>({
    {"train", run_train, "Train an image classifier"},
    {"predict", run_predict, "Classify image files with a trained model"},
    {"test", run_test, "Score a trained model on a labelled folder"},
    {"status", run_status, "Show whether a run is alive and how far it is, or list runs"},
    {"logs", run_logs, "Print or follow a run's log"},
    {"report", run_report, "Write a page of curves and results for runs or a sweep"},
    {"inspect", run_inspect, "Describe a run, a checkpoint or a weights file"},
    {"export", run_export, "Convert weights for PyTorch, Lightning or ONNX"},
    {"sync", run_sync, "Send MLflow what a run could not"},
    {"env", run_env, "Show the launcher that was detected"},
    {"doctor", run_doctor, "Check that all ranks reach each other, and how fast"},
    {"run", run_run, "Start the ranks of any program, as torchrun does"},
    {"submit", run_submit, "Submit a job of any program: locally, to Slurm or to Azure ML"},
    {"sweep", run_sweep, "Search for good hyperparameters, on any of those"},
    {"wait", run_wait, "Wait for a job, and exit with its status"},
    {"cancel", run_cancel, "Stop a job"},
    {"completion", show_completion, "Print a script that completes these in bash or zsh"},
    {"help", show_help, "Show this, or a command's flags"},
});

std::string usage() {
  std::string text = "Multi-node PyTorch training.\n\nUsage: lockstep COMMAND [FLAGS]\n\n";
  for (const Command& command : kCommands)
    text += fmt::format("  {:<12}{}\n", command.name, command.summary);
  return text + "\n`lockstep help COMMAND` lists a command's flags.";
}

std::vector<std::string> command_names() {
  std::vector<std::string> names;
  names.reserve(kCommands.size());
  for (const Command& command : kCommands) names.emplace_back(command.name);
  return names;
}

const Command& command_named(const std::string& name) {
  for (const Command& command : kCommands) {
    if (name == command.name) return command;
  }
  const auto meant = closest_word(name, command_names());
  throw UsageError(fmt::format("there is no command '{}'", name),
                   meant ? fmt::format("did you mean '{}'?", *meant)
                         : "use one of " + join(command_names(), ", "));
}

int show_help(const std::vector<std::string>& arguments) {
  if (!arguments.empty() && !arguments[0].starts_with('-'))
    return command_named(arguments[0]).run({"--help"});
  console::info(usage());
  return 0;
}

int show_completion(const std::vector<std::string>& arguments) {
  return print_completion(arguments, command_names());
}

int dispatch(const std::vector<std::string>& words) {
  if (words.empty()) throw UsageError("no command was given", "see `lockstep --help`");
  const std::string& first = words.front();
  if (first == "--version") {
    console::info("lockstep " + version());
    return 0;
  }
  const bool asks_for_help = first == "--help" || first == "-h";
  return command_named(asks_for_help ? "help" : first).run({words.begin() + 1, words.end()});
}

/// LibTorch would spend over a third of a short command in unregistering its operators. Exit
/// handlers run from the last to the first, so all that is registered after this one still runs.
void skip_teardown_of_libraries() {
  ::on_exit(
      [](int status, void* /*unused*/) {
        std::fflush(nullptr);
        std::_Exit(status);
      },
      nullptr);
}

}  // namespace
}  // namespace lockstep::cli

int main(int argc, char** argv) {
  using namespace lockstep;
  cli::skip_teardown_of_libraries();
  try {
    std::vector<std::string> words(argv + 1, argv + argc);
    // torch.distributed.launch puts this before the program's own arguments.
    if (!words.empty() &&
        (words[0].starts_with("--local-rank=") || words[0].starts_with("--local_rank="))) {
      words.erase(words.begin());
    }
    return cli::dispatch(words);
  } catch (const Stopped& stopped) {
    console::warn(stopped.what());
    return 128 + stopped.signal;
  } catch (const UsageError& error) {
    console::error(error.what());
    return 2;
  } catch (const std::exception& error) {
    console::error(error.what());
    return 1;
  }
}
