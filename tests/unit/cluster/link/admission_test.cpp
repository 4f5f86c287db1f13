#include "cluster/rendezvous/admission.h"

#include <gtest/gtest.h>

#include <set>

#include "base/net/handshake.h"

namespace lockstep {
namespace {

TEST(Admission, PicksEightPortsFromTheJobsId) {
  std::set<int> first_ports;
  for (int job = 0; job < 100; ++job) {
    const std::vector<int> ports = candidate_ports({.credentials = {.job = std::to_string(job)}});
    const std::set<int> distinct(ports.begin(), ports.end());
    EXPECT_EQ(distinct.size(), 8U);
    EXPECT_GE(*distinct.begin(), 15000);
    EXPECT_LE(*distinct.rbegin(), 29999);
    first_ports.insert(ports.front());
  }
  EXPECT_GT(first_ports.size(), 95U);
  EXPECT_EQ(candidate_ports({.main_port = 6105}), std::vector{6105});
}

TEST(Admission, KeepsToLoopbackOnlyWhenThatIsCertain) {
  const auto address_for = [](const char* main, bool single_node = false) {
    return loopback_address({.single_node = single_node, .main_address = main}).value_or("all");
  };
  EXPECT_EQ(address_for("node7", true), "127.0.0.1");
  EXPECT_EQ(address_for("LocalHost"), "127.0.0.1");
  EXPECT_EQ(address_for("127.0.0.2"), "127.0.0.2");
  EXPECT_EQ(address_for("[::1]"), "::1");
  EXPECT_EQ(address_for("10.0.0.4"), "all");
  EXPECT_EQ(address_for("127.example"), "all");
  EXPECT_EQ(address_for(""), "all");
}

TEST(Admission, AProofServesOneTokenOnePurposeAndOneChallenge) {
  const std::string proof = sign("token", Purpose::kCaller, "challenge");
  EXPECT_TRUE(is_signed("token", Purpose::kCaller, "challenge", proof));
  EXPECT_FALSE(is_signed("other", Purpose::kCaller, "challenge", proof));
  EXPECT_FALSE(is_signed("token", Purpose::kListener, "challenge", proof));
  EXPECT_FALSE(is_signed("token", Purpose::kCaller, "other", proof));
  EXPECT_FALSE(is_signed("token", Purpose::kCaller, "challenge", ""));
}

TEST(Admission, NamesBothSidesOfARefusal) {
  const std::vector<std::optional<Hello>> arrived{Hello{0, 2, "a", 10, "", "v=1\nseed=3\n"}, {}};
  const auto cause = [&](int rank, int world_size, const char* fingerprint) {
    return refusal(arrived, {rank, world_size, "b", 20, "", fingerprint}).value_or(Abort{}).cause;
  };
  EXPECT_EQ(cause(1, 2, "v=1\nseed=3"), "");
  EXPECT_EQ(cause(3, 4, ""), "rank 3 on host b has a world size of 4, but rank 0 on host a has 2");
  EXPECT_EQ(cause(0, 2, ""), "two processes claim rank 0: pid 10 on host a and pid 20 on host b");
  EXPECT_EQ(cause(1, 2, "v=1\nseed=4"),
            "rank 1 on host b has seed=4, but rank 0 on host a has seed=3");
  EXPECT_EQ(cause(1, 2, "v=1"),
            "rank 1 on host b has no such setting, but rank 0 on host a has seed=3");
}

}  // namespace
}  // namespace lockstep
