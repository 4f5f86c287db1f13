#include "train/runtime/supervision.h"

#include <algorithm>
#include <chrono>

#include "base/console.h"
#include "base/text.h"
#include "cluster/link/job_link.h"
#include "cluster/plan/cpus.h"
#include "cluster/rendezvous/job_credentials.h"
#include "cluster/supervisor/signals.h"
#include "cluster/supervisor/supervisor.h"
#include "run/directory/run_directory.h"

namespace lockstep {
namespace {

constexpr const char* kRunDirVariable = "LOCKSTEP_DEFAULT_RUN_DIR";
constexpr const char* kStartVariable = "LOCKSTEP_SUPERVISED_SINCE";

double clock_seconds() {
  return Seconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

std::vector<Environment> variables_of_ranks(const LaunchPlan& plan, const Environment& env,
                                            const Path& default_run_dir) {
  std::vector<Environment> ranks = plan.ranks_to_start;
  const bool makes_token =
      std::ssize(ranks) == plan.topology.world_size && variable(env, kJobTokenVariable).empty();
  const std::string token = make_job_token();
  for (Environment& added : ranks) {
    added[kRunDirVariable] = default_run_dir;
    added[kStartVariable] = std::to_string(clock_seconds());
    if (makes_token) added[kJobTokenVariable] = token;
  }
  return ranks;
}

void become_supervisor(const Command& command, const LaunchPlan& plan,
                       const RuntimeOptions& options, const Path& default_run_dir) {
  const int ranks = static_cast<int>(plan.ranks_to_start.size());
  const bool has_rank_0 = plan.topology.rank == 0;
  if (const auto note = widen_affinity_for_ranks(command.environment, ranks); note && has_rank_0)
    console::warn(*note);
  const auto mark_failed = [&](const std::string& cause) {
    if (!has_rank_0 || !options.keeps_files) return;
    record_unreported_failure(options.run_dir.empty() ? default_run_dir : options.run_dir,
                              plan.topology.world_size, cause);
  };
  RankPolicy policy{.requeue_signals = requeue_signals(plan, options),
                    .stop_grace = options.grace_period};
  policy.failure_grace =
      std::min(policy.failure_grace, time_to_record_failure(options.timeout) + Seconds{2});
  supervise_own_ranks(command, variables_of_ranks(plan, command.environment, default_run_dir),
                      plan.topology.rank, options.launch.max_restarts, std::move(policy),
                      has_rank_0 || !plan.output_merged, mark_failed);
}

Path run_directory_from_supervisor(const Environment& env) {
  return variable(env, kRunDirVariable);
}

std::optional<Seconds> time_left(const LaunchPlan& plan, const RuntimeOptions& options,
                                 const Environment& env) {
  const auto since = parse_double(variable(env, kStartVariable));
  if (!options.max_time || !plan.supervised || !since) return options.max_time;
  return *options.max_time - Seconds(clock_seconds() - *since);
}

std::vector<int> requeue_signals(const LaunchPlan& plan, const RuntimeOptions& options) {
  std::vector<int> signals;
  if (!plan.job || plan.job->scheduler != "slurm" || options.requeue_signal == "none")
    return signals;
  for (const std::string& name : split(options.requeue_signal, ',')) {
    signals.push_back(signal_number(name));
  }
  return signals;
}

}  // namespace lockstep
