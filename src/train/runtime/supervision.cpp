#include "train/runtime/supervision.h"

#include <lockstep/error.h>

#include <algorithm>
#include <chrono>

#include "base/console.h"
#include "base/net/sockets.h"
#include "base/os/running_clock.h"
#include "base/text.h"
#include "cluster/elastic/elastic_group.h"
#include "cluster/launchers/supervised.h"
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

ElasticPlan elastic_plan_for(const LaunchPlan& plan, const RuntimeOptions& options,
                             const Path& run_dir, const Command& command) {
  const Topology& first = plan.topology;
  const auto ranks = static_cast<int>(plan.ranks_to_start.size());
  if (options.run_dir.empty() && !plan.job && first.world_size > ranks) {
    throw UsageError("--min-nodes needs a run directory that all nodes see", "give --run-dir");
  }
  const std::string address = numeric_address(first.main_address.value_or("")).value_or("");
  return {.directory = run_dir / kBoardName,
          .job = plan.job ? plan.job->id : join(command.arguments, " "),
          .min_nodes = plan.min_nodes.value_or(1),
          .most_members = first.world_size / ranks,
          .order = first.rank,
          .node = plan.node_rank_stated ? std::to_string(first.node_rank.value_or(0)) : host_name(),
          .ranks = ranks,
          .is_on_loopback =
              first.main_address == "localhost" || (!address.empty() && is_loopback(address)),
          .output_merged = plan.output_merged,
          .join_timeout = std::max(options.timeout, Seconds{30})};
}

/// The launch's `ranks`, with the places that they have in a generation.
std::vector<Environment> moved_to(const ElasticPlace& place, LaunchPlan plan,
                                  std::vector<Environment> ranks, const Environment& env) {
  const Generation& generation = place.generation;
  plan.single_node = place.nodes == 1;
  plan.node_rank_stated = true;
  for (int index = 0; index < std::ssize(ranks); ++index) {
    const Topology rank{.launcher = plan.topology.launcher,
                        .rank = place.first_rank + index,
                        .world_size = place.world_size,
                        .local_rank = place.first_local_rank + index,
                        .local_world_size = place.local_world_size,
                        .node_rank = place.node_rank,
                        .num_nodes = place.nodes,
                        .main_address = plan.single_node ? kLoopback : generation.address,
                        .launch_id = generation.run_id};
    Environment moved = describe_supervised_rank(plan, rank);
    // Those that a Lightning script's ranks also have under their plain names.
    for (const std::string name : {"LOCAL_RANK", "NODE_RANK", "WORLD_SIZE"}) {
      if (ranks[index].contains(name)) moved[name] = moved["LOCKSTEP_" + name];
    }
    if (variable(env, kJobTokenVariable).empty()) moved[kJobTokenVariable] = generation.token;
    moved.merge(ranks[index]);
    ranks[index] = std::move(moved);
  }
  return ranks;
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
    added[kStartVariable] = std::to_string(steady_now().count());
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
  const Path& run_dir = options.run_dir.empty() ? default_run_dir : options.run_dir;
  const auto mark_failed = [&](const std::string& cause) {
    if (!has_rank_0 || !options.keeps_files) return;
    record_unreported_failure(run_dir, plan.topology.world_size, cause);
  };
  RankPolicy policy{.requeue_signals = requeue_signals(plan, options),
                    .stop_grace = options.grace_period};
  policy.failure_grace =
      std::min(policy.failure_grace, time_to_record_failure(options.timeout) + Seconds{2});
  SupervisorOptions supervisor{.policy = cooperative(std::move(policy)),
                               .max_restarts = options.launch.max_restarts,
                               .report_failures = has_rank_0 || !plan.output_merged,
                               .on_unreported_failure = mark_failed};
  const std::vector<Environment> variables =
      variables_of_ranks(plan, command.environment, default_run_dir);
  exit_after([&] {
    if (plan.min_nodes) {
      return supervise_elastically(
          elastic_plan_for(plan, options, run_dir, command), supervisor,
          [&](const ElasticPlace& place) {
            return own_ranks(command, moved_to(place, plan, variables, command.environment),
                             place.first_rank, 0);
          });
    }
    supervisor.ranks = [&](int attempt, SignalInbox& /*signals*/) {
      return own_ranks(command, variables, plan.topology.rank, attempt);
    };
    return supervise(supervisor);
  });
}

Path run_directory_from_supervisor(const Environment& env) {
  return variable(env, kRunDirVariable);
}

std::optional<Seconds> time_left(const LaunchPlan& plan, const RuntimeOptions& options,
                                 const Environment& env) {
  const auto since = parse_double(variable(env, kStartVariable));
  if (!options.max_time || !plan.supervised || !since) return options.max_time;
  return *options.max_time - (steady_now() - Seconds(*since));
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
