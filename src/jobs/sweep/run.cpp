#include "jobs/sweep/run.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <poll.h>

#include <algorithm>
#include <csignal>

#include "base/console.h"
#include "base/secrets.h"
#include "base/text.h"
#include "cluster/plan/cpus.h"
#include "cluster/supervisor/signal_inbox.h"
#include "jobs/array.h"
#include "jobs/shell.h"
#include "jobs/sweep/configs.h"
#include "jobs/sweep/control.h"
#include "jobs/sweep/directory.h"
#include "jobs/sweep/results/leaderboard.h"
#include "jobs/sweep/results/live_table.h"
#include "jobs/sweep/results/parent_run.h"
#include "jobs/sweep/results/rerank.h"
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
  const Environment& env = request.env;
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
  const int capacity = jobs::local_capacity(request.job, request.env);
  request.at_once = request.at_once.value_or(capacity);
  share_cpus(request);
}

Plan merge_with_stored(const Request& request) {
  if (!is_sweep_directory(request.plan.root)) return request.plan;
  const Plan stored = read_plan(request.plan.root);
  std::vector<Trial> with_results = read_trials(stored);
  std::erase_if(with_results, [](const Trial& trial) {
    return !trial.result && trial.status != Status::kRunning;
  });
  Plan merged = continue_plan(stored, request.plan, !with_results.empty());
  require_same_configs(stored, with_results, merged, request.job);
  return merged;
}

/// Whether the stored sweep ranks the plan's metric the other way.
bool reverses_direction(const Plan& plan) {
  if (!is_sweep_directory(plan.root)) return false;
  const Plan stored = read_plan(plan.root);
  return stored.metric == plan.metric && stored.maximize != plan.maximize;
}

std::string render(const Request& request, const std::vector<std::size_t>& trials) {
  if (trials.empty()) return "";
  if (request.job.on == "slurm") return render_trials(request, trials);
  std::vector<std::string> parts;
  for (const std::size_t trial : trials) {
    const Job job = trial_job(request.plan, request.job, trial);
    parts.push_back(job.on == "local" ? jobs::shell_line(redact_command_line(job.command)) + '\n'
                                      : render_job(job));
  }
  return join(parts, request.job.on == "local" ? "" : "---\n");
}

/// Why no more trials were started, if some were due.
struct PoolStop {
  int signal = 0;
  std::optional<std::string> config_change{};
};

PoolStop run_pool(const Request& request) {
  const Plan& plan = request.plan;
  SignalInbox signals({SIGTERM, SIGINT, SIGHUP}, {});
  Pool pool(plan);
  LiveTable table(plan, pool.trials(), request.env);
  // Each trial gets one start from this process, even if it was running when the process began.
  std::vector<bool> started(plan.trials.size());
  const auto is_due = [&](const Trial& trial) {
    return !started[trial.number] && !trial.done() && trial.status != Status::kRunning;
  };
  std::optional<std::string> change;
  while (!signals.stop_at_once()) {
    if (pool.poll()) publish(plan);
    table.show(pool.trials());
    const auto next = std::ranges::find_if(pool.trials(), is_due);
    const bool stopping = signals.stop_signal() != 0 || exists(cancel_marker(plan));
    const bool more = !stopping && !change && next != pool.trials().end();
    if (stopping) pool.cancel();
    if (!more && pool.running() == 0) break;
    if (more && std::cmp_less(pool.running(), *request.at_once)) {
      change = config_change(plan);
      if (change) continue;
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
  return {.signal = signals.stop_signal(), .config_change = change};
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

/// Returns whether trials of the earlier start are still waiting or running.
bool update_earlier_start(const Plan& plan, const Environment& env) {
  if (!is_sweep_directory(plan.root)) return false;
  const Plan stored = read_plan(plan.root);
  if (!update_trials(stored, env)) return false;
  if (stored.on != plan.on) {
    throw UsageError(fmt::format("this sweep still has trials on {}", stored.on),
                     "wait for them, or stop them with `lockstep cancel` and its directory");
  }
  return true;
}

void begin(Request& request, std::size_t to_run) {
  Plan& plan = request.plan;
  remove(cancel_marker(plan));
  if (to_run > 0) begin_parent_run(plan, request.job, request.env);
  write_plan(plan);
  publish(plan);
  const std::size_t done = plan.trials.size() - to_run;
  console::info(fmt::format("Sweep {}: {}{}, for the {} {}", proximate(plan.root).string(),
                            count_of(std::ssize(plan.trials), "trial"),
                            done > 0 ? fmt::format(" ({} done before)", done) : "", plan.best_end(),
                            plan.metric));
}

int rank_again(const Request& request) {
  const Plan& asked = request.plan;
  if (request.dry_run) {
    console::info(fmt::format("It would be ranked by the {} {}.", asked.best_end(), asked.metric));
    return 0;
  }
  const RunLock lock = lock_sweep(asked.root);
  Plan plan = read_plan(asked.root);  // It may have changed before the lock was taken.
  const bool active = update_trials(plan, request.env);
  plan.mode_given = asked.mode_given;
  if (std::exchange(plan.maximize, asked.maximize) != asked.maximize) rerank(plan, active);
  write_plan(plan);
  const std::vector<Trial> trials = publish(plan);
  finish_parent_run(plan, trials, active, request.env);
  show_results(plan, trials, active);
  return 0;
}

}  // namespace

int run(Request request) {
  if (request.rank_only) return rank_again(request);
  Plan& plan = request.plan;
  check_sweep_directory(plan.root);
  fit_to_back_end(request);
  if (request.dry_run) {
    plan = merge_with_stored(request);
    console::info(trim(render(request, trials_to_run(plan))));
    return 0;
  }
  // A job that its back end would refuse leaves no directory behind.
  (void)(plan.on == "slurm" ? render_trials(request, {0})
                            : render_job(trial_job(plan, request.job, 0)));

  std::optional<RunLock> lock = lock_sweep(plan.root);
  const bool active = update_earlier_start(plan, request.env);
  const bool array_is_live = active && plan.on == "slurm";
  plan = merge_with_stored(request);
  if (reverses_direction(plan)) rerank(plan, active);
  const std::vector<std::size_t> to_run = trials_to_run(plan);
  if (array_is_live) {
    console::info("This sweep's job array is still in Slurm, so nothing more was submitted.");
  } else {
    begin(request, to_run.size());
  }

  if (plan.on == "slurm" && (array_is_live || !to_run.empty())) {
    if (!array_is_live) submit_trials(request, to_run);
    lock.reset();
    if (request.wait) return wait_for(plan.root, request.env);
    console::info(fmt::format("It needs nothing more here. To see it: lockstep status {}",
                              jobs::shell_word(proximate(plan.root).string())));
    return 0;
  }
  const PoolStop stop = to_run.empty() ? PoolStop{} : run_pool(request);
  const std::vector<Trial> trials = publish(plan);
  finish_parent_run(plan, trials, false, request.env);
  show_results(plan, trials, false);
  if (stop.signal != 0) return 128 + stop.signal;
  if (stop.config_change) {
    throw UsageError(*stop.config_change + ", so no more trials were started",
                     "restore the file and run the same command again");
  }
  return exit_status(trials);
}

}  // namespace lockstep::sweep
