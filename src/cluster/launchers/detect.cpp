#include <algorithm>
#include <array>
#include <string_view>

#include "base/text.h"
#include "cluster/launchers/launch.h"

namespace lockstep {
namespace {

struct KnownLauncher {
  std::string_view name;
  std::optional<Launch> (*detect)(Variables&, const LaunchContext&);
  const char* marker;         ///< A variable that it sets in every process.
  std::string_view prefixes;  ///< Of the variables that its detector goes by.
};

// In the order in which they usually nest, innermost first.
constexpr std::array kLaunchers{
    KnownLauncher{"torchrun", detect_torchrun, "TORCHELASTIC_RUN_ID",
                  "TORCHELASTIC_ RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE GROUP_ NODE_RANK "
                  "MASTER_"},
    KnownLauncher{"horovod", detect_horovod, "HOROVOD_RANK", "HOROVOD_"},
    KnownLauncher{"lsf", detect_jsrun, "JSM_NAMESPACE_RANK", "JSM_"},
    KnownLauncher{"openmpi", detect_openmpi, "OMPI_COMM_WORLD_RANK", "OMPI_"},
    KnownLauncher{"pals", detect_pals, "PALS_RANKID", "PALS_"},
    KnownLauncher{"mpich", detect_mpich, "PMI_RANK", "PMI_ MPI_LOCAL"},
    KnownLauncher{"slurm", detect_srun, "SLURM_STEP_NUM_TASKS", "SLURM_STEP"},
};

/// Removes the variables of launchers that are further out than the daemon that started us.
Environment without_outer_launchers(Environment env, const std::optional<Starter>& starter) {
  if (!starter) return env;
  const auto handed_down = [&](const KnownLauncher& launcher) {
    const auto found = starter->handed.find(launcher.marker);
    return found != starter->handed.end() && found->second == variable(env, launcher.marker);
  };
  const auto* own = std::ranges::find(kLaunchers, starter->launcher, &KnownLauncher::name);
  if (own != kLaunchers.end() && !handed_down(*own)) return env;  // Only named like a daemon.
  for (const KnownLauncher& launcher : kLaunchers) {
    if (&launcher == own || !handed_down(launcher)) continue;
    for (const std::string& prefix : split(launcher.prefixes, ' ')) {
      std::erase_if(env, [&](const auto& entry) {
        return entry.first.starts_with(prefix) &&
               entry.second == variable(starter->handed, entry.first);
      });
    }
  }
  return env;
}

std::optional<Launch> detect_known_launcher(const Environment& env, const LaunchContext& context) {
  std::optional<Launch> launch;
  for (const KnownLauncher& launcher : kLaunchers) {
    Variables vars(env);
    launch = launcher.detect(vars, context);
    if (!launch) continue;
    launch->variables = vars.used();
    if (launcher.name == "torchrun") return launch;  // RANK and WORLD_SIZE are its own.
    break;
  }
  Variables vars(env);
  auto manual = detect_manual(vars, context, launch);
  if (!manual && launch) return launch;
  launch = manual ? std::move(manual) : detect_sagemaker(vars);
  if (launch) launch->variables = vars.used();
  return launch;
}

Launch lone_process(Variables& vars) {
  Launch launch = lone_launch();
  if (auto warning = warn_of_missing_srun(vars)) launch.warnings.push_back(std::move(*warning));
  return launch;
}

/// For a launcher with no id of its own: whatever all of its processes are sure to share.
std::string substitute_launch_id(Variables& vars) {
  std::vector<std::string> parts{slurm_job_attempt(vars), vars.text("MASTER_PORT")};
  if (parts[0].empty()) {
    if (const auto job = detect_lsf_job(vars)) parts[0] = job->id;
    if (const auto job = detect_azureml_job(vars)) parts[0] = job->id;
  }
  if (!parts[1].empty()) parts.push_back(vars.text("MASTER_ADDR"));
  std::erase(parts, "");
  return join(parts, "/");
}

}  // namespace

Launch detect_launch(const Environment& env, const LaunchContext& context) {
  const Environment inner = without_outer_launchers(env, context.request.starter);
  Variables vars(inner);
  auto found = detect_site_launcher(env, context.host);
  const bool built_in = !found;
  if (built_in) found = detect_known_launcher(inner, context);
  if (!found) refuse_unknown_launch(vars, inner, context.request.starter);
  Launch launch = found ? std::move(*found) : lone_process(vars);

  Topology& topology = launch.topology;
  // MASTER_ADDR overrides an address that was only taken from a scheduler.
  const bool stated = topology.main_address && (!built_in || topology.launcher == "manual");
  if (found && !stated && vars.has("MASTER_ADDR")) {
    topology.main_address = vars.host("MASTER_ADDR");
  }
  if (!topology.main_port && !launch.agent_port) topology.main_port = vars.port("MASTER_PORT");
  if (found && topology.launch_id.empty()) topology.launch_id = substitute_launch_id(vars);
  if (built_in && !topology.launch_id.empty())
    topology.launch_id.insert(0, topology.launcher + ":");
  launch.variables.insert(vars.used().begin(), vars.used().end());
  return launch;
}

std::optional<SchedulerJob> detect_job(const Environment& env, const LaunchContext& context) {
  Variables vars(env);
  if (auto job = detect_slurm_job(vars, context)) return job;
  if (auto job = detect_lsf_job(vars)) return job;
  return detect_azureml_job(vars);
}

}  // namespace lockstep
