#include "jobs/inherited.h"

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
                         "LOCKSTEP_ATTEMPT", "LOCKSTEP_DEFAULT_RUN_DIR"});
}

bool tells_of_slurm_job(std::string_view name) {
  return is_among(name, {"SLURM_", "SLURMD_", "SRUN_"}) &&
         !is_among(name, {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT"});
}

}  // namespace

Environment without_outer_job(Environment env) {
  for (const std::string& name : supervised_variable_names()) env.erase(name);
  std::erase_if(env, [](const auto& entry) {
    return tells_of_ranks(entry.first) || tells_of_slurm_job(entry.first);
  });
  return env;
}

}  // namespace lockstep::jobs
