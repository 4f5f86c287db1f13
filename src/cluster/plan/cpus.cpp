#include "cluster/plan/cpus.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/text.h"
#include "cluster/plan/binding.h"

namespace lockstep {
namespace {

std::vector<int> decode_affinity(const std::string& affinity) {
  std::vector<int> cpus;
  for (const std::string& range : split(affinity, ',')) {
    const auto ends = split(range, '-');
    if (ends.empty()) continue;
    const auto last = std::min<std::int64_t>(parse_int(ends.back()).value_or(-1), kMaxCpus - 1);
    for (auto cpu = parse_int(ends.front()).value_or(kMaxCpus); cpu <= last; ++cpu) {
      cpus.push_back(static_cast<int>(cpu));
    }
  }
  return cpus;
}

/// For each CPU, how many ranks may run on it.
std::map<int, int> count_users(const std::vector<std::string>& affinities) {
  std::map<int, int> users;
  for (const std::string& affinity : affinities) {
    for (const int cpu : decode_affinity(affinity)) ++users[cpu];
  }
  return users;
}

CpuSharing sharing_of(const std::string& mine, const std::vector<std::string>& affinities,
                      const std::map<int, int>& users) {
  CpuSharing sharing{.alike = static_cast<int>(std::ranges::count(affinities, mine)),
                     .ranks = std::max(1, static_cast<int>(affinities.size())),
                     .cpus_in_use = static_cast<int>(users.size())};
  for (const int cpu : decode_affinity(mine)) {
    const int ranks = users.contains(cpu) ? users.at(cpu) : 1;
    sharing.cpus += 1.0 / ranks;
    sharing.most_sharing = std::max(sharing.most_sharing, ranks);
  }
  return sharing;
}

struct Share {
  double cpus = 0;
  std::string reason;
};

std::string describe_share(int cpus, const std::string& origin, int ranks) {
  return fmt::format("{} ({}){}", count_of(cpus, "CPU"), origin,
                     ranks > 1 ? " shared by " + count_of(ranks, "rank") : "");
}

Share share_of_affinity(const CpuGrant& mine, const CpuSharing& sharing) {
  constexpr double kRoundingError = 1e-9;
  return {sharing.cpus + kRoundingError,
          describe_share(static_cast<int>(mine.affinity.size()),
                         "affinity " + encode_affinity(mine), sharing.most_sharing)};
}

/// The user's choice of threads, if there is one.
std::optional<CpuLimit> chosen_threads(std::optional<int> flag, const Environment& env,
                                       std::vector<std::string>& warnings) {
  if (flag) return CpuLimit{*flag, fmt::format("--threads {}", *flag)};
  const std::string value(trim(variable(env, "OMP_NUM_THREADS")));
  if (value.empty()) return std::nullopt;
  // A list gives the threads at each level of nesting.
  const auto threads = parse_int(value.substr(0, value.find(','))).value_or(0);
  if (threads >= 1 && threads <= kMaxCpus) {
    return CpuLimit{static_cast<int>(threads), "OMP_NUM_THREADS=" + value};
  }
  warnings.push_back(fmt::format("OMP_NUM_THREADS={} is ignored: it is not a number from 1 to {}",
                                 value, kMaxCpus));
  return std::nullopt;
}

}  // namespace

std::string encode_affinity(const CpuGrant& grant) {
  const std::vector<int>& cpus = grant.affinity;
  std::vector<std::string> ranges;
  for (std::size_t first = 0, last = 0; first < cpus.size(); first = ++last) {
    while (last + 1 < cpus.size() && cpus[last + 1] == cpus[last] + 1) ++last;
    ranges.push_back(first == last ? std::to_string(cpus[first])
                                   : fmt::format("{}-{}", cpus[first], cpus[last]));
  }
  return join(ranges, ",");
}

std::vector<CpuSharing> share_cpus(const std::vector<std::string>& affinities_on_node) {
  const auto users = count_users(affinities_on_node);
  std::vector<CpuSharing> all;
  for (const std::string& affinity : affinities_on_node) {
    all.push_back(sharing_of(affinity, affinities_on_node, users));
  }
  return all;
}

CpuBudget budget_cpus(const CpuGrant& mine, const std::vector<std::string>& affinities_on_node,
                      std::optional<int> threads_flag, const Environment& env) {
  const auto users = count_users(affinities_on_node);
  return budget_cpus(mine, sharing_of(encode_affinity(mine), affinities_on_node, users),
                     threads_flag, env);
}

CpuBudget budget_cpus(const CpuGrant& mine, const CpuSharing& sharing,
                      std::optional<int> threads_flag, const Environment& env) {
  const int ranks = sharing.ranks;
  Share share = share_of_affinity(mine, sharing);
  int granted = mine.online;
  for (const auto& limit : {mine.quota, mine.slurm}) {
    if (!limit) continue;
    granted = std::min(granted, limit->cpus);
    const double cpus = static_cast<double>(limit->cpus) / ranks;
    if (cpus + 1e-6 < share.cpus) share = {cpus, describe_share(limit->cpus, limit->origin, ranks)};
  }

  CpuBudget budget;
  budget.cpus = std::max(1, static_cast<int>(share.cpus));
  const auto chosen = chosen_threads(threads_flag, env, budget.warnings);
  budget.threads = chosen ? chosen->cpus : budget.cpus;
  budget.reason = chosen ? chosen->origin : share.reason;
  if (budget.threads > budget.cpus) {
    budget.warnings.push_back(
        fmt::format("{} asks for more threads than this rank has CPUs, which is slow: it has {}",
                    budget.reason, share.reason));
  } else if (share.cpus < 1) {
    budget.warnings.push_back("there are more ranks than CPUs, which is slow: " + share.reason);
  }
  if (!chosen && sharing.cpus_in_use < granted &&
      bound_by_default(env, static_cast<int>(mine.affinity.size()))) {
    budget.warnings.push_back(fmt::format(
        "mpirun's default binding leaves this node's ranks {} of {}; pass it --bind-to none",
        sharing.cpus_in_use, count_of(granted, "CPU")));
  }
  return budget;
}

}  // namespace lockstep
