#include "cluster/elastic/roster.h"

#include <gmock/gmock.h>
#include <lockstep/error.h>

#include <random>

#include "cluster/elastic/board.h"
#include "cluster/elastic/lease.h"
#include "support/scratch.h"

namespace lockstep {
namespace {

/// Each follows the first on its own side of a partition.
std::vector<Applicant> applicants_on(const std::vector<int>& sides) {
  std::vector<Applicant> all;
  for (const int side : sides) {
    const std::string id = std::to_string(all.size());
    const auto first = std::ranges::find(sides, side) - sides.begin();
    all.push_back({.id = id, .host = "n" + id, .node = id, .follows = std::to_string(first)});
  }
  for (Applicant& one : all) one.among = signature_of(all);
  return all;
}

TEST(Roster, TheLargestSideOfAnyPartitionGoesOn) {
  std::mt19937 random(17);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<int> sides(1 + random() % 9);
    for (int& side : sides) side = static_cast<int>(random() % 3);
    const std::vector<Applicant> group = largest_group(applicants_on(sides), 9);
    ASSERT_FALSE(group.empty());
    const int chosen = sides[std::stoi(group[0].id)];
    for (const Applicant& one : group) EXPECT_EQ(sides[std::stoi(one.id)], chosen);
    for (const int side : sides) EXPECT_GE(std::ssize(group), std::ranges::count(sides, side));
  }
}

TEST(Roster, NobodyGoesOnUntilAllHaveLookedAtTheSameNodes) {
  std::vector<Applicant> all = applicants_on({0, 0, 0});
  EXPECT_EQ(largest_group(all, 2).size(), 2);
  all[2].among = "earlier";
  EXPECT_TRUE(largest_group(all, 3).empty());
}

TEST(Roster, OnlyAFailureThatRepeatsWithNoNodeLostEndsTheJob) {
  const auto after = [](const Generation& last, std::size_t nodes, bool has_advanced) {
    std::vector<Applicant> group = applicants_on(std::vector(nodes, 0));
    group[0].ending = static_cast<int>(Ending::kReported);
    group[0].has_seen_job = true;
    return succeed(last, has_advanced, group, 1);
  };
  const Generation once = after(succeed({}, false, applicants_on({0, 0, 0}), 1), 3, true);
  EXPECT_EQ(after(once, 3, true).members.size(), 3);
  EXPECT_EQ(after(once, 2, false).members.size(), 2);
  EXPECT_TRUE(after(once, 3, false).members.empty());
}

TEST(Board, TheFirstProposalStandsAndEndsTheLastLease) {
  const testing::Scratch scratch;
  const Board one(scratch / "board", "one");
  const Board other(scratch / "board", "other");
  EXPECT_NO_THROW(check_lease(one.path_of(1)));
  one.propose({.number = 1, .token = "first"});
  other.propose({.number = 1, .token = "second"});
  EXPECT_EQ(other.latest().token, "first");
  EXPECT_THROW(check_lease(one.path_of(1)), Error);
}

}  // namespace
}  // namespace lockstep
