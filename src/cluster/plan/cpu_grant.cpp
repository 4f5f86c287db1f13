#include <lockstep/error.h>

#include <algorithm>

#include "base/text.h"
#include "cluster/launchers/host_list.h"
#include "cluster/launchers/launch.h"
#include "cluster/plan/binding.h"
#include "cluster/plan/cpus.h"

namespace lockstep {
namespace {

/// Empty if the file cannot be read.
std::string read_if_there(const Path& file) {
  try {
    return read_file(file, 16U << 20U);
  } catch (const Error&) {
    return {};
  }
}

bool lists(const std::string& comma_list, const std::string& word) {
  return ("," + comma_list + ",").find("," + word + ",") != std::string::npos;
}

struct CgroupMount {
  Path root = "/";  ///< The cgroup that is mounted, which in a container is not the top one.
  Path point;
};

CgroupMount find_mount(const Path& root, bool version2) {
  for (const std::string& line : split(read_if_there(root / "proc/self/mountinfo"), '\n')) {
    // ID PARENT DEVICE ROOT POINT OPTIONS [TAGS...] - TYPE SOURCE CONTROLLERS
    const auto fields = split(line, ' ');
    const auto type = std::ranges::find(fields, "-");
    if (type - fields.begin() < 6 || fields.end() - type < 4) continue;
    if (version2 ? type[1] == "cgroup2" : type[1] == "cgroup" && lists(type[3], "cpu")) {
      return {fields[3], fields[4]};
    }
  }
  return {.point = version2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu"};
}

Path own_cgroup(const Path& root, bool version2) {
  for (const std::string& line : split(read_if_there(root / "proc/self/cgroup"), '\n')) {
    const auto fields = split(line, ':');  // ID:CONTROLLERS:PATH
    if (fields.size() >= 3 && (version2 ? fields[1].empty() : lists(fields[1], "cpu"))) {
      return line.substr(fields[0].size() + fields[1].size() + 2);
    }
  }
  return "/";
}

std::optional<CpuLimit> quota_of(const Path& directory, bool version2) {
  const auto value = [&](const char* name) {
    return std::string(trim(read_if_there(directory / name)));
  };
  const auto words = version2 ? split(value("cpu.max"), ' ')
                              : std::vector{value("cpu.cfs_quota_us"), value("cpu.cfs_period_us")};
  if (words.size() != 2) return std::nullopt;
  const auto quota = parse_int(words[0]).value_or(0);  // No limit is "max", or -1.
  const auto period = parse_int(words[1]).value_or(0);
  if (quota <= 0 || period <= 0) return std::nullopt;
  return CpuLimit{static_cast<int>(std::clamp<std::int64_t>(quota / period, 1, kMaxCpus)),
                  "cgroup quota " + words[0] + "/" + words[1]};
}

/// A quota binds all cgroups below it, so each one from the top down to our own counts.
std::optional<CpuLimit> read_quota(const Path& root) {
  std::optional<CpuLimit> least;
  for (const bool version2 : {true, false}) {
    const CgroupMount mount = find_mount(root, version2);
    Path directory = root / mount.point.relative_path();
    const auto consider = [&] {
      auto limit = quota_of(directory, version2);
      if (limit && (!least || limit->cpus < least->cpus)) least = std::move(limit);
    };
    consider();
    for (const Path& name : own_cgroup(root, version2).lexically_relative(mount.root)) {
      if (name == "..") break;
      directory /= name;
      consider();
    }
  }
  return least;
}

std::optional<CpuLimit> read_slurm_grant(const Environment& env) {
  Variables vars(env);
  const auto per_task = vars.count("SLURM_CPUS_PER_TASK");
  const auto on_node = vars.count("SLURM_CPUS_ON_NODE");
  // Under mpirun the step, if any, is that of its daemons, and says nothing about the ranks.
  auto tasks = vars.count(vars.first_set({"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"}));
  const auto step = read_counts_per_node(vars, "SLURM_STEP_TASKS_PER_NODE");
  const auto node = static_cast<std::size_t>(step.empty() ? 0 : slurm_node_index(vars).value_or(0));
  const bool in_step = !tasks && node < step.size();
  if (in_step) tasks = step[node];

  if (per_task && (in_step || !on_node)) {
    const auto cpus = std::int64_t{*per_task} * tasks.value_or(1);
    if (cpus <= on_node.value_or(kMaxCpus)) {
      return CpuLimit{
          std::max(1, static_cast<int>(cpus)),
          vars.show("SLURM_CPUS_PER_TASK") + " for " + count_of(tasks.value_or(1), "task")};
    }
  }
  if (!on_node) return std::nullopt;
  return CpuLimit{*on_node, vars.show("SLURM_CPUS_ON_NODE")};
}

}  // namespace

CpuGrant read_cpu_grant(const Environment& env, const Path& root) {
  CpuGrant grant{.affinity = read_affinity(), .quota = read_quota(root), .online = online_cpus()};
  try {
    grant.slurm = read_slurm_grant(env);
  } catch (const UsageError&) {
    grant.slurm.reset();  // Detection reports malformed variables, unless it was turned off.
  }
  return grant;
}

}  // namespace lockstep
