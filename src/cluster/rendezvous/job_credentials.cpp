#include "cluster/rendezvous/job_credentials.h"

#include <pwd.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/hash.h"

namespace lockstep {
namespace {

bool has_any(const Environment& env, std::initializer_list<const char*> names) {
  return std::ranges::any_of(names, [&](const char* name) { return !variable(env, name).empty(); });
}

struct Account {
  std::string name;
  Path home;
};

/// Empty where the user has no entry, as is common in containers.
Account own_account() {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> strings{};
  ::getpwuid_r(::geteuid(), &entry, strings.data(), strings.size(), &found);
  return found == nullptr ? Account{} : Account{entry.pw_name, entry.pw_dir};
}

bool is_writable_network_directory(const Path& directory) {
  // NFS, Lustre, GPFS, CephFS and BeeGFS.
  constexpr std::array<std::uint32_t, 5> kTypes{0x6969, 0x0bd00bd0, 0x47504653, 0x00c36400,
                                                0x19830326};
  struct statfs status{};
  return ::access(directory.c_str(), W_OK) == 0 && ::statfs(directory.c_str(), &status) == 0 &&
         std::ranges::count(kTypes, static_cast<std::uint32_t>(status.f_type)) != 0;
}

}  // namespace

std::string make_job_token() { return random_hex(32); }

bool in_batch_job(const Environment& env) {
  return has_any(env, {"SLURM_JOB_ID", "SLURM_JOBID", "SLURM_PROCID", "LSB_JOBID", "PBS_JOBID",
                       "FLUX_JOB_ID", "SGE_JOB_SPOOL_DIR"});
}

Credentials job_credentials(std::string job, const Environment& env, const Path& directory) {
  Credentials credentials{.job = std::move(job)};
  const std::string user_id = "user id " + std::to_string(::geteuid());
  if (in_batch_job(env)) credentials.batch_user = user_id;
  if (std::string token = variable(env, kJobTokenVariable); !token.empty()) {
    credentials.secrets.push_back(std::move(token));
    return credentials;
  }
  // Open MPI's mpirun gives all of a job's processes this random key, for its own transports.
  if (std::string key = variable(env, "OMPI_MCA_orte_precondition_transports"); !key.empty()) {
    credentials.secrets.push_back(std::move(key));
  }
  const Account account = own_account();
  const Path home = variable(env, "HOME").empty() ? account.home : Path(variable(env, "HOME"));
  if (!home.empty()) {
    ::mkdir((home / ".lockstep").c_str(), 0700);
    credentials.directories.push_back(home / ".lockstep");
  }
  if (!directory.empty()) credentials.directories.push_back(directory);

  // Cloud nodes, pods and hosts started by hand often share nothing, and must meet all the same.
  credentials.private_hosts = has_any(env, {"AZUREML_RUN_ID", "SM_HOSTS"}) && !in_batch_job(env);
  const bool expects_secret = in_batch_job(env) || !credentials.secrets.empty() ||
                              is_writable_network_directory(home / ".lockstep");
  if (credentials.private_hosts || !expects_secret) {
    credentials.claims.push_back(user_id);
    if (!account.name.empty()) credentials.claims.push_back("user name " + account.name);
  }
  return credentials;
}

}  // namespace lockstep
