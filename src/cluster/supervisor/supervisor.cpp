#include "cluster/supervisor/supervisor.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <poll.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "base/console.h"
#include "base/last_words.h"
#include "base/os/bounded.h"
#include "cluster/supervisor/slurm_control.h"

namespace lockstep {
namespace {

// Waits for a slow reader for as long as it takes, unless the job has failed or was told to stop.
void flush_output(Supervision& supervision, bool failed) {
  MergedOutput& output = supervision.output;
  SignalInbox& signals = supervision.signals;
  int seconds_stalled = 0;
  for (output.write_some(); output.waiting_fd() >= 0; output.write_some()) {
    std::array<pollfd, 2> fds{{{output.waiting_fd(), POLLOUT, 0}, {signals.fd(), POLLIN, 0}}};
    seconds_stalled = ::poll(fds.data(), fds.size(), 1000) == 0 ? seconds_stalled + 1 : 0;
    signals.take_while_idle();
    if (seconds_stalled >= 1 && signals.stop_signal() != 0) return;
    if (seconds_stalled >= 3 && failed) return;
  }
}

Outcome run_attempts(const SupervisorOptions& options) {
  Supervision supervision{.policy = options.policy, .other_nodes = options.other_nodes};
  std::string earlier_cause;
  std::string held_step;
  const bool is_agreed = options.max_restarts == kRestartsAsAgreed;
  for (int attempt = 0;; ++attempt) {
    std::vector<RankCommand> ranks = options.ranks(attempt, supervision.signals);
    for (RankCommand& rank : ranks) {
      if (attempt > 0 && !is_agreed)
        rank.command.environment[kLastFailureVariable] =
            earlier_cause.empty() ? "the ranks failed" : earlier_cause;
    }
    Outcome outcome = run_attempt(supervision, std::move(ranks));
    const bool ranks_remain = outcome.ranks_remain;
    const std::string printed = std::exchange(supervision.printed_cause, {});
    if (outcome.ranks_met) held_step = outcome.held_step;
    if (options.other_nodes != nullptr) {
      outcome = options.other_nodes->agree(outcome, supervision.signals);
    }
    if (attempt > 0 && !is_agreed && outcome.failed() &&
        !outcome.ranks_met) {  // A node is gone for good.
      outcome.may_restart = false;
      if (!earlier_cause.empty()) outcome.message += "\n  that restart followed: " + earlier_cause;
    }
    earlier_cause = outcome.message;
    if (!outcome.may_restart || attempt == options.max_restarts ||
        supervision.signals.stop_signal() != 0) {
      flush_output(supervision, outcome.failed());
      outcome.ranks_remain = ranks_remain;
      outcome.printed = outcome.message == printed;
      outcome.held_step = held_step;
      return outcome;
    }
    if (!outcome.message.empty()) {
      const std::string count = fmt::format("\n  starting all ranks again (restart {} of {})",
                                            attempt + 1, options.max_restarts);
      supervision.output.add(STDERR_FILENO,
                             "warning: ", outcome.message + (is_agreed ? "" : count) + '\n');
      supervision.output.write_some();
    }
  }
}

void show(const Outcome& outcome) {
  if (outcome.message.empty() || outcome.printed) return;
  if (outcome.failed()) return console::last_error(outcome.message);
  finish_within(std::chrono::seconds(2), [text = outcome.message] { console::warn(text); });
}

void mark_as_failed(const SupervisorOptions& options, const std::string& cause) {
  try {
    finish_within(options.policy.failure_grace + std::chrono::seconds(30),
                  [mark = options.on_unreported_failure, cause] { mark(cause); });
  } catch (const std::exception& error) {
    console::warn(error.what());
  }
}

void release_step(const std::string& step) {
  if (report_held_step(step)) return;
  std::this_thread::sleep_for(kForSrunToPrint);
  if (kill_slurm_step(step)) return;
  console::warn("scancel failed; if the frozen rank keeps the job running, run: scancel " + step);
}

// The file's own name gives the ranks their name in `ps`. Once it has been rebuilt or removed, only
// the link still leads to the code that this process runs.
Path own_executable() {
  Path link = "/proc/self/exe";
  std::error_code error;
  const Path file = std::filesystem::read_symlink(link, error);
  return !error && std::filesystem::equivalent(file, link, error) ? file : link;
}

}  // namespace

int supervise(const SupervisorOptions& options) {
  report_started_to_supervisor();  // Also keeps an outer supervisor's pipe from the ranks.
  (void)std::fflush(nullptr);
  Outcome outcome = run_attempts(options);
  if (outcome.failed() && outcome.message.empty() && options.report_failures) {
    outcome.message = "the ranks on host " + host_name() + " failed; rank 0 gives the cause";
  }
  if (!report_to_supervisor(outcome.message, outcome.exit_status)) show(outcome);
  // After the cause is out, and not at all if the ranks are stuck, perhaps in that very directory.
  if (outcome.failed() && !outcome.reported && !outcome.ranks_remain &&
      options.on_unreported_failure) {
    mark_as_failed(options, outcome.message);
  }
  if (!outcome.held_step.empty()) release_step(outcome.held_step);
  return outcome.exit_status;
}

Command own_command() { return {own_executable(), command_line(), current_environment()}; }

RankPolicy cooperative(RankPolicy policy) {
  policy.cooperative = true;
  policy.passed_signals.insert(policy.passed_signals.end(), policy.requeue_signals.begin(),
                               policy.requeue_signals.end());
  return policy;
}

std::vector<RankCommand> own_ranks(const Command& command,
                                   const std::vector<Environment>& extra_variables, int first_rank,
                                   int attempt) {
  std::vector<RankCommand> commands;
  for (const Environment& added : extra_variables) {
    commands.push_back({first_rank + static_cast<int>(commands.size()), command});
    Environment& env = commands.back().command.environment;
    for (const auto& [name, value] : added) env[name] = value;
    env["LOCKSTEP_ATTEMPT"] = std::to_string(attempt);
  }
  return commands;
}

void exit_after(const std::function<int()>& supervision) {
  int status = 1;
  try {
    status = supervision();
  } catch (const std::exception& error) {
    console::error(error.what());
  }
  (void)std::fflush(nullptr);
  std::_Exit(status);
}

}  // namespace lockstep
