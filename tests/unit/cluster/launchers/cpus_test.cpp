#include "cluster/plan/cpus.h"

#include <sched.h>

#include <numeric>
#include <thread>

#include "cluster/launchers/launches.h"
#include "support/require.h"
#include "support/scratch.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

const std::string kDefaultBinding =
    kMpirunPerNode + "OMPI_MCA_orte_launch=1 OMPI_MCA_orte_bound_at_launch=1 ";

CpuGrant grant_of(int cpus) {
  CpuGrant grant{.affinity = std::vector<int>(static_cast<std::size_t>(cpus)), .online = 64};
  std::iota(grant.affinity.begin(), grant.affinity.end(), 0);
  return grant;
}

int quota_in(const Scratch& root) {
  return read_cpu_grant({}, root.path()).quota.value_or(CpuLimit{0}).cpus;
}

TEST(CpuGrant, TakesTheTightestVersion2QuotaUpTheHierarchy) {
  const Scratch root;
  EXPECT_EQ(quota_in(root), 0);
  root.write("proc/self/cgroup", "0::/job/step:1\n");
  root.write("sys/fs/cgroup/job/step:1/cpu.max", "max 100000\n");
  EXPECT_EQ(quota_in(root), 0);
  root.write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  root.write("sys/fs/cgroup/job/cpu.max", "250000 100000\n");
  EXPECT_EQ(quota_in(root), 2);
  root.write("sys/fs/cgroup/job/step:1/cpu.max", "50000 100000\n");
  EXPECT_EQ(quota_in(root), 1);
}

TEST(CpuGrant, FindsAVersion1QuotaInAContainer) {
  const Scratch root;
  root.write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc/inner\n");
  root.write("proc/self/mountinfo",
             "8 1 0:2 /other /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
             "9 1 0:3 /docker/abc /cg/cpu,cpuacct rw shared:4 - cgroup cgroup rw,cpu,cpuacct\n");
  root.write("cg/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  root.write("cg/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(quota_in(root), 0);
  root.write("cg/cpu,cpuacct/inner/cpu.cfs_quota_us", "150000\n");
  root.write("cg/cpu,cpuacct/inner/cpu.cfs_period_us", "50000\n");
  EXPECT_EQ(quota_in(root), 3);
}

TEST(CpuGrant, ReadsSlurmsGrantForTheNode) {
  const std::pair<std::string, int> cases[] = {
      {"", 0},
      {kSrun + "SLURM_CPUS_ON_NODE=64 SLURM_CPUS_PER_TASK=4", 8},
      {kSrun + "SLURM_CPUS_ON_NODE=6", 6},
      {kBatchScript + "SLURM_CPUS_ON_NODE=8 SLURM_CPUS_PER_TASK=4", 8},
      {kSrunOneTask + kMpirun + "SLURM_CPUS_ON_NODE=8 SLURM_CPUS_PER_TASK=4", 8},
      {"SLURM_CPUS_PER_TASK=3", 3},
      {"SLURM_CPUS_PER_TASK=many", 0}};
  for (const auto& [env, cpus] : cases) {
    EXPECT_EQ(read_cpu_grant(env_of(env)).slurm.value_or(CpuLimit{0}).cpus, cpus) << env;
  }
}

TEST(CpuBudget, SplitsTheLeastGrantAmongThoseWhoShareIt) {
  EXPECT_EQ(encode_affinity({.affinity = {0, 1, 2, 5, 7, 8}}), "0-2,5,7-8");
  const auto threads = [](const CpuGrant& grant, const std::vector<std::string>& all) {
    return budget_cpus(grant, all, std::nullopt, {}).threads;
  };
  EXPECT_EQ(threads(grant_of(2), {"0-1", "0-1"}), 1);
  EXPECT_EQ(threads(grant_of(4), {"0-3", "4-7"}), 4);
  EXPECT_EQ(threads(grant_of(8), {"0-7", "0-7", "8-15", "8-15"}), 4);
  EXPECT_EQ(threads(grant_of(30), std::vector<std::string>(10, "0-29")), 3);

  CpuGrant limited = grant_of(64);
  limited.slurm = CpuLimit{16, "SLURM_CPUS_ON_NODE=16"};
  EXPECT_EQ(threads(limited, {"0-63", "0-63"}), 8);
  limited.quota = CpuLimit{2, "cgroup quota"};
  const CpuBudget budget = budget_cpus(limited, {"0-63", "0-63"}, std::nullopt, {});
  EXPECT_EQ(std::pair(budget.threads, budget.cpus), std::pair(1, 1));
  EXPECT_EQ(budget.reason, "2 CPUs (cgroup quota) shared by 2 ranks");
  EXPECT_THAT(budget.warnings, ElementsAre());
}

TEST(CpuBudget, SharingIsWorkedOutForEachRankOfANode) {
  std::vector<std::tuple<double, int, int, int, int>> found;
  for (const CpuSharing& each : share_cpus({"0-1", "2-5,8", "0-1", "5"})) {
    found.emplace_back(each.cpus, each.most_sharing, each.alike, each.ranks, each.cpus_in_use);
  }
  EXPECT_THAT(found, ElementsAre(std::tuple(1, 2, 2, 4, 7), std::tuple(4.5, 2, 1, 4, 7),
                                 std::tuple(1, 2, 2, 4, 7), std::tuple(0.5, 2, 1, 4, 7)));
}

TEST(CpuBudget, TheUsersChoiceWins) {
  const auto choose = [](std::optional<int> flag, const std::string& env) {
    const CpuBudget budget = budget_cpus(grant_of(4), {"0-3"}, flag, env_of(env));
    EXPECT_EQ(budget.cpus, 4);
    return std::tuple(budget.threads, budget.reason, budget.warnings.size());
  };
  EXPECT_EQ(choose(2, "OMP_NUM_THREADS=3"), std::tuple(2, "--threads 2", 0U));
  EXPECT_EQ(choose({}, "OMP_NUM_THREADS=3,1"), std::tuple(3, "OMP_NUM_THREADS=3,1", 0U));
  EXPECT_EQ(choose(8, ""), std::tuple(8, "--threads 8", 1U));
  EXPECT_EQ(choose({}, "OMP_NUM_THREADS=0"), std::tuple(4, "4 CPUs (affinity 0-3)", 1U));
}

TEST(CpuBudget, WarnsOfCrowdingAndOfCpusLeftIdle) {
  const CpuBudget crowded = budget_cpus(grant_of(1), {"0", "0"}, std::nullopt, {});
  EXPECT_EQ(crowded.threads, 1);
  EXPECT_THAT(crowded.warnings, ElementsAre(HasSubstr("more ranks than CPUs")));
  EXPECT_THAT(budget_cpus(grant_of(1), {"0", "1"}, std::nullopt, env_of(kDefaultBinding)).warnings,
              ElementsAre(HasSubstr("2 of 64 CPUs")));
}

TEST(WidenAffinity, LiftsOnlyOpenMpisDefaultBinding) {
  const std::vector<int> allowed = read_cpu_grant({}).affinity;
  LOCKSTEP_REQUIRE(allowed.size() >= 2, "two CPUs");
  const auto widen = [&](const std::string& env, int ranks) {
    std::pair<std::string, bool> note_and_widened;
    std::thread([&] {
      cpu_set_t one{};
      CPU_SET(allowed.front(), &one);
      ASSERT_EQ(::sched_setaffinity(0, sizeof one, &one), 0);
      note_and_widened.first = widen_affinity_for_ranks(env_of(env), ranks).value_or("");
      note_and_widened.second = read_cpu_grant({}).affinity.size() >= allowed.size();
    }).join();
    return note_and_widened;
  };
  using ::testing::Pair;
  EXPECT_THAT(widen(kDefaultBinding, 2), Pair(HasSubstr("by default"), true));
  EXPECT_THAT(widen(kDefaultBinding, 1), Pair("", false));
  for (const std::string& asked :
       {std::string(), kDefaultBinding + "OMPI_MCA_hwloc_base_binding_policy=core",
        kDefaultBinding + "OMPI_MCA_rmaps_base_mapping_policy=slot:PE=1"}) {
    EXPECT_THAT(widen(asked, 2), Pair(HasSubstr("2 ranks will share 1 CPU"), false));
  }
}

}  // namespace
}  // namespace lockstep::testing
