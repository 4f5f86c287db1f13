#include "jobs/sweep/run.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <poll.h>

#include <algorithm>
#include <csignal>

#include "base/console.h"
#include "base/text.h"
#include "cluster/plan/cpus.h"
#include "cluster/supervisor/signal_inbox.h"
#include "jobs/array.h"
#include "jobs/shell.h"
#include "jobs/sweep/control.h"
#include "jobs/sweep/results/leaderboard.h"
#include "jobs/sweep/results/live_table.h"
#include "jobs/sweep/results/parent_run.h"
#include "jobs/sweep/results/results.h"
#include "jobs/sweep/trials/pool.h"
#include "jobs/sweep/trials/slurm_array.h"
#include "run/files/run_lock.h"

namespace lockstep::sweep {
namespace {

constexpr int kAtOnceOnAzure = 4;

std::vector<std::size_t> trials_to_run(const Plan& plan) {
  std::vector<std::size_t> numbers;
  for (const Trial& trial : read_trials(plan)) {
    if (!trial.done()) numbers.push_back(trial.number);
  }
  return numbers;
}

bool sets_variable(const Job& job, const std::string& name) {
  return std::ranges::any_of(job.env,
                             [&](const std::string& set) { return set.starts_with(name + "="); });
}

/// Left alone, each local trial would start a thread for every CPU of the machine.
void share_cpus(Request& request) {
  Job& job = request.job;
  const Environment env = current_environment();
  if (job.cpus_per_task || sets_variable(job, "OMP_NUM_THREADS") ||
      env.contains("OMP_NUM_THREADS")) {
    return;
  }
  const int together = std::min(*request.at_once, static_cast<int>(request.plan.trials.size()));
  if (together == 1) return;
  const CpuGrant grant = read_cpu_grant(env);
  const int cpus = budget_cpus(grant, {encode_affinity(grant)}, std::nullopt, env).cpus;
  const int tasks = job.num_nodes * job.tasks_per_node.value_or(std::max(job.gpus_per_node, 1));
  const std::string setting =
      fmt::format("OMP_NUM_THREADS={}", std::max(cpus / together / tasks, 1));
  job.env.push_back(setting);
  // The number of threads decides how sums are rounded.
  request.plan.launcher.insert(request.plan.launcher.begin(), {"env", setting});
}

void fit_to_back_end(Request& request) {
  // Halving must see a printed metric when it is printed, and a traceback must come last.
  if (!sets_variable(request.job, "PYTHONUNBUFFERED"))
    request.job.env.emplace_back("PYTHONUNBUFFERED=1");
  if (request.job.on == "azureml") request.at_once = request.at_once.value_or(kAtOnceOnAzure);
  if (request.job.on != "local") return;
  const int capacity = jobs::local_capacity(request.job);
  request.at_once = request.at_once.value_or(capacity);
  share_cpus(request);
}

Plan merge_with_stored(Plan asked) {
  if (!is_sweep_directory(asked.root)) {
    if (!exists(asked.run_dir(0))) return asked;
    throw UsageError(asked.root.string() + " has trials, but no sweep.json to tell their values",
                     "restore that file, or give another --sweep-dir");
  }
  const Plan stored = read_plan(asked.root);
  const auto counts = [](const Trial& trial) {
    return trial.result || trial.status == Status::kRunning;
  };
  return continue_plan(stored, std::move(asked), std::ranges::any_of(read_trials(stored), counts));
}

std::string render(const Request& request, const std::vector<std::size_t>& trials) {
  if (trials.empty()) return "";
  if (request.job.on == "slurm") return render_trials(request, trials);
  std::vector<std::string> parts;
  for (const std::size_t trial : trials) {
    const Job job = trial_job(request.plan, request.job, trial);
    parts.push_back(job.on == "local" ? jobs::shell_line(job.command) + '\n' : render_job(job));
  }
  return join(parts, request.job.on == "local" ? "" : "---\n");
}

/// Returns the signal that stopped it, or 0.
int run_pool(const Request& request) {
  const Plan& plan = request.plan;
  SignalInbox signals({SIGTERM, SIGINT, SIGHUP}, {});
  Pool pool(plan);
  LiveTable table(plan, pool.trials());
  // Each trial gets one start from this process, even if it was running when the process began.
  std::vector<bool> started(plan.trials.size());
  const auto is_due = [&](const Trial& trial) {
    return !started[trial.number] && !trial.done() && trial.status != Status::kRunning;
  };
  while (!signals.stop_at_once()) {
    if (pool.poll()) publish(plan);
    table.show(pool.trials());
    const auto next = std::ranges::find_if(pool.trials(), is_due);
    const bool stopping = signals.stop_signal() != 0 || exists(cancel_marker(plan));
    const bool more = !stopping && next != pool.trials().end();
    if (stopping) pool.cancel();
    if (!more && pool.running() == 0) break;
    if (more && std::cmp_less(pool.running(), *request.at_once)) {
      started[next->number] = true;
      table.hide();
      pool.start(next->number, request.job);
      table.show(pool.trials());
    } else {
      pollfd inbox{.fd = signals.fd(), .events = POLLIN, .revents = 0};
      ::poll(&inbox, 1, plan.halving ? 20 : 50);
    }
    signals.take_while_idle();
  }
  return signals.stop_signal();
}

RunLock lock_sweep(const Path& root) {
  try {
    return RunLock(root);
  } catch (const UsageError&) {
    throw UsageError(fmt::format("another process is running the sweep in {}", root.string()),
                     "follow it with `lockstep wait` or stop it with `lockstep cancel`, and its "
                     "directory; or give another --sweep-dir");
  }
}

/// Returns whether the earlier start is an array that is still going on.
bool settle_earlier_start(const Plan& plan) {
  if (!is_sweep_directory(plan.root)) return false;
  const Plan stored = read_plan(plan.root);
  if (!settle(stored)) return false;
  if (stored.on != plan.on) {
    throw UsageError(fmt::format("this sweep still has trials on {}", stored.on),
                     "wait for them, or stop them with `lockstep cancel` and its directory");
  }
  return stored.on == "slurm";
}

void begin(Request& request, std::size_t to_run) {
  Plan& plan = request.plan;
  remove(cancel_marker(plan));
  if (to_run > 0) begin_parent_run(plan, request.job);
  write_plan(plan);
  publish(plan);
  const std::size_t done = plan.trials.size() - to_run;
  console::info(fmt::format("Sweep {}: {}{}, for the {} {}", proximate(plan.root).string(),
                            count_of(std::ssize(plan.trials), "trial"),
                            done > 0 ? fmt::format(" ({} done before)", done) : "",
                            plan.maximize ? "highest" : "lowest", plan.metric));
}

}  // namespace

int run(Request request) {
  Plan& plan = request.plan;
  fit_to_back_end(request);
  if (request.dry_run) {
    plan = merge_with_stored(std::move(plan));
    console::info(trim(render(request, trials_to_run(plan))));
    return 0;
  }
  // A job that its back end would refuse leaves no directory behind.
  (void)(plan.on == "slurm" ? render_trials(request, {0})
                            : render_job(trial_job(plan, request.job, 0)));

  std::optional<RunLock> lock = lock_sweep(plan.root);
  const bool array_is_live = settle_earlier_start(plan);
  plan = merge_with_stored(std::move(plan));
  const std::vector<std::size_t> to_run = trials_to_run(plan);
  if (array_is_live) {
    console::info("This sweep's job array is still in Slurm, so nothing more was submitted.");
  } else {
    begin(request, to_run.size());
  }

  if (plan.on == "slurm" && (array_is_live || !to_run.empty())) {
    if (!array_is_live) submit_trials(request, to_run);
    lock.reset();
    if (request.wait) return wait_for(plan.root);
    console::info(fmt::format("It needs nothing more here. To see it: lockstep status {}",
                              jobs::shell_word(proximate(plan.root).string())));
    return 0;
  }
  const int signal = to_run.empty() ? 0 : run_pool(request);
  const std::vector<Trial> trials = publish(plan);
  finish_parent_run(plan, trials, false);
  show_results(plan, trials, false);
  return signal != 0 ? 128 + signal : exit_status(trials);
}

}  // namespace lockstep::sweep
