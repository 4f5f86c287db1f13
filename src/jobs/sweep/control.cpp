#include "jobs/sweep/control.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "base/console.h"
#include "base/secrets.h"
#include "jobs/array.h"
#include "jobs/sweep/results/leaderboard.h"
#include "jobs/sweep/results/live_table.h"
#include "jobs/sweep/results/parent_run.h"
#include "jobs/sweep/results/results.h"
#include "jobs/sweep/trials/pool.h"
#include "jobs/sweep/trials/slurm_array.h"
#include "run/files/run_lock.h"

namespace lockstep::sweep {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kBetweenLooks{500};
constexpr std::chrono::seconds kLongestPollInterval{30};

bool any_has(const std::vector<Trial>& trials, Status status) {
  return std::ranges::count(trials, status, &Trial::status) > 0;
}

/// Whether the sweep is still going on. If nobody else is running it, also updates its files.
bool is_active(const Plan& plan, const Environment& env) {
  if (::access(plan.root.c_str(), W_OK) != 0) return any_has(read_trials(plan), Status::kRunning);
  std::optional<RunLock> lock;
  try {
    lock.emplace(plan.root, std::chrono::milliseconds(0));
  } catch (const UsageError&) {
    return true;
  }
  const bool active = update_trials(plan, env);
  finish_parent_run(plan, publish(plan), active, env);
  return active;
}

/// Calls `look` until the sweep has ended, and once more. The scheduler is asked ever less often,
/// unless the files say that the end has come.
void follow(const Plan& plan, const Environment& env,
            const std::function<void(const std::vector<Trial>&)>& look) {
  const auto start = Clock::now();
  auto next_poll = start;
  bool seemed_over = false;
  for (bool active = true; active;) {
    const std::vector<Trial> trials = read_trials(plan);
    look(trials);
    const bool seems_over =
        !any_has(trials, Status::kRunning) && !any_has(trials, Status::kPending);
    const auto now = Clock::now();
    if (now >= next_poll || (seems_over && !seemed_over)) {
      active = is_active(plan, env);
      const Clock::duration rest =
          std::min<Clock::duration>((now - start) / 10, kLongestPollInterval);
      next_poll = now + (seems_over ? std::min<Clock::duration>(rest, 4 * kBetweenLooks) : rest);
    }
    seemed_over = seems_over;
    if (active) std::this_thread::sleep_for(kBetweenLooks);
  }
  look(read_trials(plan));
}

}  // namespace

bool update_trials(const Plan& plan, const Environment& env) {
  if (plan.on == "slurm") return update_array_trials(plan, env);
  Pool pool(plan);
  pool.poll();
  return pool.running() > 0;
}

Path cancel_marker(const Plan& plan) { return plan.root / ".cancelled"; }

void show_status(const Path& directory, bool as_json, const Environment& env) {
  const Plan plan = read_plan(directory);
  const bool active = is_active(plan, env);
  const std::vector<Trial> trials = ranked(plan, read_trials(plan));
  if (!as_json) return show_results(plan, trials, active);
  nlohmann::json json{{"alive", active}, {"best_trial", nullptr}};
  for (const Trial& trial : trials)
    json["trials"][std::string(status_name(trial.status))].push_back(trial.number);
  if (const Trial* best = best_of(trials)) json["best_trial"] = best->number;
  to_standard_output(json.dump() + '\n');
}

int wait_for(const Path& directory, const Environment& env) {
  const Plan plan = read_plan(directory);
  {
    LiveTable table(plan, read_trials(plan), env);
    follow(plan, env, [&](const std::vector<Trial>& trials) { table.show(trials); });
  }
  const std::vector<Trial> trials = ranked(plan, read_trials(plan));
  show_results(plan, trials, false);
  return exit_status(trials);
}

void cancel(const Path& directory) {
  const Plan plan = read_plan(directory);
  (void)open_file(cancel_marker(plan), O_WRONLY | O_CREAT);  // Others may do so at the same time.
  std::vector<Path> parents{plan.root};
  const std::vector<Trial> trials = read_trials(plan);
  for (const Trial& trial : trials) {
    if (trial.status == Status::kRunning) parents.push_back(plan.run_dir(trial.number));
  }
  for (const Path& parent : parents) {
    const std::vector<Path> all = job_directories(parent);
    if (!all.empty() && jobs::is_job_directory(all.back())) cancel_job(all.back());
  }
  if (std::ranges::all_of(trials, &Trial::done))
    return console::info("The sweep has already ended.");
  console::info("Asked the trials to save and stop. The sweep's command again goes on with them.");
}

void show_logs(const Path& directory, bool follow_them, const Environment& env) {
  const Plan plan = read_plan(directory);
  std::map<Path, LineReader> open_logs;
  std::set<Path> read_out;
  const auto print_new_lines = [&](const std::vector<Trial>& trials) {
    for (const Trial& trial : trials) {
      if (trial.status == Status::kPending) continue;
      const std::vector<std::string> words = plan.all_words(trial.number);
      const bool has_secrets = plan.has_secrets(trial.number);
      const auto print = [&](std::string_view line) {
        const std::string text(line);
        to_standard_output(fmt::format("[{}] {}\n", trial.number,
                                       has_secrets ? redact_output(text, words) : text));
      };
      const std::vector<Path> starts = job_directories(plan.run_dir(trial.number));
      for (const Path& start : starts) {
        if (read_out.contains(start)) continue;
        LineReader& log = open_logs.try_emplace(start, jobs::job_log(start)).first->second;
        if (trial.status == Status::kRunning && start == starts.back()) {
          log.read(print);
          continue;
        }
        log.read_to_end(print);
        open_logs.erase(start);
        read_out.insert(start);
      }
    }
  };
  follow_them ? follow(plan, env, print_new_lines) : print_new_lines(read_trials(plan));
}

}  // namespace lockstep::sweep
