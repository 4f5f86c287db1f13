#include "jobs/plan/inherited.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "cluster/plan/plan.h"

namespace lockstep::jobs {
namespace {

using Names = std::initializer_list<std::string_view>;

/// A name that ends in "_" stands for all that start with it.
bool is_among(std::string_view name, Names names) {
  return std::ranges::any_of(names, [&](std::string_view listed) {
    return listed.ends_with('_') ? name.starts_with(listed) : name == listed;
  });
}

bool tells_of_ranks(std::string_view name) {
  return is_among(name, {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "NODE_RANK",
                         "GROUP_RANK", "GROUP_WORLD_SIZE", "ROLE_RANK", "ROLE_WORLD_SIZE",
                         "MASTER_ADDR", "MASTER_PORT"}) ||
         is_among(name, {"TORCHELASTIC_", "PET_", "OMPI_COMM_WORLD_", "OMPI_MCA_ess",
                         "OMPI_MCA_ess_", "OMPI_MCA_orte_", "OMPI_MCA_pmix", "PMI_", "PMIX_",
                         "MPI_LOCALRANKID", "MPI_LOCALNRANKS"}) ||
         is_among(name, {"HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_", "HOROVOD_CROSS_",
                         "JSM_NAMESPACE_", "LSB_JOBID", "AZUREML_RUN_ID", "AZ_BATCH_MASTER_NODE",
                         "LOCKSTEP_ATTEMPT", "LOCKSTEP_DEFAULT_RUN_DIR"}) ||
         is_among(name, {"PALS_RANKID", "PALS_LOCAL_", "PALS_NODEID", "PALS_APID", "PALS_APINFO",
                         "SM_HOSTS", "SM_CURRENT_HOST"});
}

/// What a site or a user sets for every job, and Slurm never sets to describe one.
bool is_slurm_setting(std::string_view name) {
  return is_among(name, {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT",
                         "SLURM_MPI_TYPE", "SLURM_HINT", "SLURM_TIME_FORMAT", "SLURM_EXACT",
                         "SLURM_OVERLAP", "SLURM_UNBUFFEREDIO", "SLURM_KILL_BAD_EXIT", "SLURM_WAIT",
                         "SLURM_PMIX_DIRECT_", "SLURM_PMIX_FENCE", "SLURM_PMIX_TIMEOUT"});
}

/// What would give srun another job, size, environment or output than the job's own.
bool would_mislead_srun(std::string_view name) {
  constexpr auto kStarts = std::to_array<std::string_view>(
      {"SLURM_JOB", "SLURM_STEP", "SLURM_ARRAY", "SLURM_HET", "SLURM_NTASKS", "SLURM_CPUS",
       "SLURM_GPUS", "SLURM_MEM_PER", "SLURM_TRES", "SLURM_NODE", "SLURM_STD", "SLURM_PTY",
       "SLURMD_"});
  return std::ranges::any_of(kStarts, [&](auto start) { return name.starts_with(start); }) ||
         is_among(name, {"SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS", "SLURM_NPROCS",
                         "SLURM_NNODES", "SLURM_TASKS_PER_NODE", "SLURM_GRES", "SLURM_TIMELIMIT",
                         "SLURM_RESTART_COUNT", "SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV",
                         "SRUN_CPUS_PER_TASK", "SRUN_OUTPUT", "SRUN_ERROR"});
}

}  // namespace

Environment without_outer_job(Environment env) {
  // Within a job, a variable that is not known to be a setting is taken to describe that job.
  const bool in_slurm_job = env.contains("SLURM_JOB_ID") || env.contains("SLURM_JOBID");
  for (const std::string& name : supervised_variable_names()) env.erase(name);
  for (const std::string& name : unknown_launcher_variables()) env.erase(name);
  std::erase_if(env, [&](const auto& entry) {
    const std::string& name = entry.first;
    if (is_slurm_setting(name) || name.starts_with("PMIX_MCA_")) return false;
    return tells_of_ranks(name) || would_mislead_srun(name) ||
           (in_slurm_job && is_among(name, {"SLURM_", "SRUN_"}));
  });
  return env;
}

}  // namespace lockstep::jobs
