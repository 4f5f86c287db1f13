#include "jobs/sweep/trials/slurm_array.h"

#include <fcntl.h>
#include <lockstep/error.h>
#include <poll.h>
#include <sys/wait.h>

#include <csignal>

#include "base/console.h"
#include "base/os/child.h"
#include "base/text.h"
#include "cluster/supervisor/signal_inbox.h"
#include "cluster/supervisor/slurm_control.h"
#include "jobs/array.h"
#include "jobs/slurm/slurm.h"
#include "jobs/sweep/configs.h"
#include "jobs/sweep/results/leaderboard.h"
#include "jobs/sweep/results/parent_run.h"
#include "jobs/sweep/results/results.h"
#include "jobs/sweep/trials/trial_watch.h"

namespace lockstep::sweep {
namespace {

constexpr int kPollMilliseconds = 100;
constexpr std::chrono::seconds kGracePeriod{60};

Job array_job(const Request& request) {
  Job job = request.job;
  job.job_dir = next_job_directory(request.plan.root);
  return job;
}

jobs::JobArray array_of(const Request& request, const std::vector<std::size_t>& trials) {
  return {.indices = {trials.begin(), trials.end()},
          .at_once = request.at_once,
          .helper = {jobs::lockstep_program(request.env).string(), "sweep", kElementWord,
                     request.plan.root.string()}};
}

/// An element that wrote a log but never began its trial failed in the script's set-up.
void record_setup_failure(const Plan& plan, Trial trial, const Path& array_dir) {
  ErrorLine error;
  LineReader(jobs::job_log(array_dir, trial.number)).read_to_end([&](std::string_view line) {
    error.add_line(as_shown(line));
  });
  if (error.text().empty()) return;
  trial.status = Status::kFailed;
  trial.cause = error.text() + " (before the program started)";
  write_trial(plan, trial);
}

pid_t start_program(const std::vector<std::string>& words, const Path& output,
                    const Environment& env) {
  const auto program = find_program(words.front(), env);
  if (!program) throw UsageError(words.front() + " is not in PATH", "add it in the job's set-up");
  const UniqueFd log = open_file(output, O_WRONLY | O_CREAT | O_APPEND);
  return start_child({*program, words, env}, {.stdout_fd = log.get(), .stderr_fd = log.get()});
}

std::string own_id(const Environment& env) {
  return variable(env, "SLURM_ARRAY_JOB_ID") + "_" + variable(env, "SLURM_ARRAY_TASK_ID");
}

Exit follow(pid_t srun, TrialWatch& watch, SignalInbox& signals, const Environment& env) {
  std::optional<std::chrono::steady_clock::time_point> kill_at;
  int status = 0;
  while (::waitpid(srun, &status, WNOHANG) == 0) {
    watch.look();
    if (watch.trial().status == Status::kPruned && !kill_at) {
      // srun answers SIGTERM by killing its tasks. Signalled by Slurm, they can save.
      signal_slurm_steps(own_id(env), "TERM");
      kill_at = std::chrono::steady_clock::now() + kGracePeriod;
    }
    if (kill_at && std::chrono::steady_clock::now() > *kill_at) ::kill(srun, SIGTERM);
    pollfd inbox{.fd = signals.fd(), .events = POLLIN, .revents = 0};
    ::poll(&inbox, 1, kPollMilliseconds);
    (void)signals.take();  // Slurm has sent the tasks the same.
  }
  const auto was_signalled = [&] {
    (void)signals.take();
    return signals.stop_signal() != 0;
  };
  // Slurm may end the program before its signal gets here, or while it is being asked. The exit is
  // then no failure, and the last value no result, even with status 0.
  return {
      .status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status),
      .cancelled = was_signalled() || jobs::is_being_ended(own_id(env), env) || was_signalled()};
}

/// The exit of the task that failed first, and not of those that srun then ended.
Exit first_exit(Exit exit, const Path& output, const Environment& env) {
  if (exit.status == 0 || exit.cancelled) return exit;
  const JobStatus first =
      jobs::with_first_failure(output, variable(env, "SLURM_JOB_ID"), {.exit_status = exit.status});
  const std::vector<std::string> parts = split(first.detail, ':');
  if (parts.size() < 3) return {.status = first.exit_status};
  const std::string_view signal = trim(parts.back());
  const bool was_asked = signal == "Terminated" || signal.starts_with("User defined signal");
  return {.status = was_asked ? 128 + SIGTERM : 1, .detail = first.detail};
}

}  // namespace

std::string render_trials(const Request& request, const std::vector<std::size_t>& trials) {
  return jobs::render_array(array_job(request), array_of(request, trials));
}

void submit_trials(const Request& request, const std::vector<std::size_t>& trials) {
  for (const std::size_t number : trials) {
    Trial trial = read_trial(request.plan, number);
    if (std::exchange(trial.status, Status::kPending) == Status::kPending) continue;
    trial.cause.clear();
    write_trial(request.plan, trial);
  }
  jobs::submit_array(array_job(request), array_of(request, trials));
}

bool update_array_trials(const Plan& plan, const Environment& env) {
  const std::vector<Path> arrays = job_directories(plan.root);
  if (arrays.empty() || !jobs::is_job_directory(arrays.back())) return false;
  // Asked first, so that the file of a trial that is not among them can no longer change.
  const auto live = jobs::live_elements(arrays.back(), env);
  for (Trial& trial : read_trials(plan)) {
    if (live.contains(static_cast<std::int64_t>(trial.number))) continue;
    if (trial.status == Status::kPending) record_setup_failure(plan, trial, arrays.back());
    if (trial.status == Status::kRunning) {
      TrialWatch(plan, trial.number).end({.status = 1, .cancelled = true});
    }
  }
  return !live.empty();
}

int run_element(const std::vector<std::string>& words, const Environment& env) {
  const auto index = words.size() > 2 ? parse_int(words[1]) : std::nullopt;
  const Plan plan = index ? read_plan(words[0]) : Plan{};
  if (!index || *index < 0 || *index >= std::ssize(plan.trials)) {
    throw UsageError("this is not an element of a sweep's job array",
                     "submit the array with `lockstep sweep --on slurm`");
  }
  const auto number = static_cast<std::size_t>(*index);
  if (read_trial(plan, number).done()) return 0;  // Requeued after its work was done.
  require_secrets(plan);
  if (const std::optional<std::string> change = config_change(plan)) {
    Trial trial = read_trial(plan, number);
    trial.status = Status::kInterrupted;
    trial.cause = *change;
    write_trial(plan, trial);
    publish(plan);
    throw UsageError(*change, "restore the file and run the sweep's command again");
  }

  SignalInbox signals({SIGTERM, SIGINT, SIGHUP}, {SIGUSR1, SIGUSR2});
  const Path output = jobs::job_log(begin_trial(plan, number));
  if (plan.has_secrets(number)) {
    (void)open_file(output, O_WRONLY | O_CREAT);
    jobs::make_private(output);
    for (const Path& array_dir : job_directories(plan.root)) {
      jobs::make_private(jobs::job_log(array_dir, number));
    }
  }
  TrialWatch watch(plan, number, console::info);
  const auto command =
      plan.command_for(number, {words.begin() + 2, words.end()}, plan.run_dir(number));
  Exit exit;
  try {
    exit =
        first_exit(follow(start_program(command, output, env), watch, signals, env), output, env);
  } catch (const UsageError& error) {
    exit = {.status = 2, .detail = split(error.what(), '\n').front()};
  }
  watch.end(exit);
  console::info(status_line(plan, watch.trial()));
  finish_parent_run(plan, publish(plan), true, env);
  return watch.trial().done() ? 0 : std::max(exit.status, 1);
}

}  // namespace lockstep::sweep
