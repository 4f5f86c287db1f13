#include "cluster/torchrun/run.h"

#include "base/console.h"
#include "cli/commands.h"
#include "cluster/plan/cpus.h"
#include "cluster/plan/plan.h"

namespace lockstep::cli {
namespace {

std::optional<Topology> place_under_srun(const RunFlags& flags, const Environment& env) {
  if (flags.has("standalone") || !env.contains("SLURM_PROCID")) return std::nullopt;
  const LaunchPlan plan = plan_launch(env, host_name(), {});
  Topology topology = plan.topology;
  if (topology.launcher != "slurm") return std::nullopt;
  // Task 0 may be on any host. So number the nodes as Slurm lists them, and meet on the first.
  if (topology.main_address && topology.node_rank &&
      std::ssize(plan.hosts) == topology.world_size) {
    topology.rank = *topology.node_rank;
    if (variable(env, "MASTER_ADDR").empty()) topology.main_address = plan.hosts.front();
  }
  return topology;
}

Hardware find_hardware(const RunFlags& flags, const Environment& env) {
  if (!flags.has("nproc-per-node")) return {};
  const CpuGrant grant = read_cpu_grant(env);
  return {.cpus = budget_cpus(grant, {encode_affinity(grant)}, std::nullopt, env).cpus,
          .gpus = count_gpus(env)};
}

}  // namespace

int run_run(const std::vector<std::string>& arguments) {
  const Environment env = current_environment();
  const RunFlags flags = read_run_flags(arguments, env);
  if (flags.has("help")) {
    console::info(run_help());
    return 0;
  }
  if (const RunFlags::Value* const shell = flags.find("print-completion")) {
    console::info(run_completion(*shell));
    return 0;
  }
  const RunPlan plan =
      plan_run(flags, env, place_under_srun(flags, env), find_hardware(flags, env));
  if (const auto note = widen_affinity_for_ranks(env, static_cast<int>(plan.ranks.size()))) {
    console::warn(*note);
  }
  return run_job(plan);
}

}  // namespace lockstep::cli
