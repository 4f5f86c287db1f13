#include "jobs/sweep/trials/outcome.h"

#include <fmt/format.h>

#include <cmath>
#include <csignal>

#include "base/text.h"
#include "cluster/supervisor/signals.h"
#include "options/values.h"

namespace lockstep::sweep {
namespace {

int signal_of(const Exit& exit) {
  return exit.status > 128 && exit.status < 128 + NSIG ? exit.status - 128 : 0;
}

bool asks_to_stop(int signal) {
  return signal == SIGTERM || signal == SIGINT || signal == SIGHUP || signal == SIGUSR1 ||
         signal == SIGUSR2;
}

std::string failure_cause(const Exit& exit, const Reports::Ending& ending,
                          const std::string& error_line) {
  if (!ending.error.empty()) return split(ending.error, '\n').front();
  if (!exit.detail.empty()) return exit.detail;
  std::string how = signal_of(exit) != 0 ? "killed by " + signal_name(signal_of(exit))
                                         : fmt::format("exit status {}", exit.status);
  if (error_line.empty()) return how;
  // argparse says this of a value that follows a store_true flag.
  const auto stray = error_line.find("unrecognized arguments: ");
  const bool is_switch =
      stray != std::string::npos &&
      options::read_bool(split(error_line.substr(stray) + " ", ' ').at(2)).has_value();
  return fmt::format("{} ({}){}", error_line, how,
                     is_switch ? "; if the flag takes no value, add --switch NAME" : "");
}

std::string missing_metric_cause(const std::string& metric, const Reports::Ending& ending) {
  if (const auto meant = options::suggest(metric, ending.other_metrics)) {
    return fmt::format("it never reported {}; did you mean --metric {}?", metric, *meant);
  }
  if (!ending.other_metrics.empty()) {
    return fmt::format("it never reported {}, only {}", metric, join(ending.other_metrics, ", "));
  }
  return fmt::format("it never reported {0}; print a line such as {0}=0.5", metric);
}

}  // namespace

Trial conclude(Trial trial, const std::string& metric, const Exit& exit,
               const Reports::Ending& ending, const std::string& error_line) {
  const auto as = [&](Status status, std::string cause) {
    trial.status = status;
    trial.cause = std::move(cause);
    return trial;
  };
  if (ending.result) trial.result = ending.result;
  trial.seed = ending.seed;

  // A program may answer a request to stop with status 0, so only its summary can tell then.
  const bool told_to_stop = exit.cancelled || trial.status == Status::kPruned;
  const bool completed = told_to_stop ? ending.status == "finished" : exit.status == 0;
  if (!completed) {
    if (trial.status == Status::kPruned) return trial;
    if (exit.cancelled) return as(Status::kInterrupted, "it was told to stop");
    if (asks_to_stop(signal_of(exit)) && ending.error.empty()) {
      return as(Status::kInterrupted,
                exit.detail.empty() ? "stopped by " + signal_name(signal_of(exit)) : exit.detail);
    }
    return as(Status::kFailed, failure_cause(exit, ending, error_line));
  }
  if (!ending.result) return as(Status::kFailed, missing_metric_cause(metric, ending));
  if (!std::isfinite(ending.result->value)) {
    return as(Status::kFailed, fmt::format("its {} is not a finite number", metric));
  }
  return as(Status::kFinished, "");
}

}  // namespace lockstep::sweep
