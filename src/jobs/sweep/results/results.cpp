#include "jobs/sweep/results/results.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>

#include "base/console.h"
#include "base/direction.h"
#include "base/text.h"
#include "jobs/array.h"
#include "jobs/shell.h"
#include "jobs/sweep/results/leaderboard.h"
#include "run/files/run_lock.h"

namespace lockstep::sweep {
namespace {

constexpr std::size_t kMostRowsShown = 40;
constexpr std::chrono::seconds kLockTimeout{30};

void write_best(const Plan& plan, const Trial* best) {
  if (plan.masked) return;  // Only the sweep's owner can write a command that runs.
  const Path file = plan.root / "best.sh";
  if (best == nullptr) {
    remove(file);
    return;
  }
  std::string checks;
  for (const auto& [config, digest] : plan.configs) {
    checks += fmt::format("[ \"$(sha256sum <{})\" = '{}  -' ] || echo {} >&2\n",
                          jobs::shell_word(config), digest,
                          jobs::shell_word("warning: " + config + " has changed since the sweep"));
  }
  replace_file(file,
               fmt::format("#!/bin/sh\n# Runs trial {} again.\ncd {} || exit\n{}{} \"$@\"\n",
                           best->number, jobs::shell_word(plan.working_directory.string()), checks,
                           reproducing_command(plan, *best, Secrets::kInClear)),
               Access::kOwner);
  std::error_code no_modes;  // Some shared file systems have none.
  permissions(file, std::filesystem::perms::owner_exec, std::filesystem::perm_options::add,
              no_modes);
}

/// A command whose secrets are masked would not run, so best.sh is named in its place.
std::string command_to_show(const Plan& plan, const Trial& best) {
  std::string shown = reproducing_command(plan, best);
  if (!plan.masked && shown == reproducing_command(plan, best, Secrets::kInClear)) return shown;
  return jobs::shell_word((proximate(plan.root) / "best.sh").string());
}

/// Such a sweep was stored when `auto` knew fewer names.
void warn_of_wrong_direction(const Plan& plan) {
  if (plan.mode_given || name_says_higher_is_better(plan.metric) != !plan.maximize) return;
  console::warn(
      fmt::format("this sweep takes the {} {} for the best. To rank it the other way:\n"
                  "  lockstep sweep --sweep-dir {} --mode {}",
                  plan.best_end(), plan.metric, jobs::shell_word(proximate(plan.root).string()),
                  plan.maximize ? "min" : "max"));
}

}  // namespace

std::vector<Trial> publish(const Plan& plan) {
  try {
    // The trials are read under the lock, so that an older view never replaces a newer one.
    const RunLock lock(plan.root / ".publishing", kLockTimeout);
    std::vector<Trial> trials = ranked(plan, read_trials(plan));
    replace_file(plan.root / "leaderboard.csv", leaderboard_csv(plan, trials));
    write_best(plan, best_of(trials));
    return trials;
  } catch (const Error& error) {
    std::vector<Trial> trials = ranked(plan, read_trials(plan));
    console::warn("the leaderboard is not up to date: " + split(error.what(), '\n').front());
    return trials;
  }
}

void show_results(const Plan& plan, const std::vector<Trial>& trials, bool active) {
  console::info(join(leaderboard_table(plan, trials, kMostRowsShown), "\n"));
  console::info(fmt::format("\n{}. All are in {}", tally(trials),
                            proximate(plan.root / "leaderboard.csv").string()));
  if (const Trial* best = best_of(trials)) {
    console::info(fmt::format(
        "The best{} is trial {}, with {} {:.6g}, the {}. To run it again:\n  {}",
        active ? " so far" : "", best->number, plan.metric,
        best->result ? best->result->value : 0.0, plan.best_end(), command_to_show(plan, *best)));
  }
  const auto failed = std::ranges::find(trials, Status::kFailed, &Trial::status);
  if (failed != trials.end()) {
    const std::vector<Path> starts = job_directories(plan.run_dir(failed->number));
    if (!starts.empty()) {
      console::info(fmt::format("The output of trial {}, which failed, is in {}", failed->number,
                                proximate(jobs::job_log(starts.back())).string()));
    }
  }
  const auto left = std::ranges::count(trials, false, &Trial::done);
  if (!active && left > 0) {
    console::info(fmt::format("The sweep's command again runs the {} that did not finish.",
                              count_of(left, "trial")));
  }
  warn_of_wrong_direction(plan);
}

int exit_status(const std::vector<Trial>& trials) {
  return best_of(trials) != nullptr && std::ranges::all_of(trials, &Trial::ended) ? 0 : 1;
}

}  // namespace lockstep::sweep
