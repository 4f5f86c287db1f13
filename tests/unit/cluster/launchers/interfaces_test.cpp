#include "cluster/plan/interfaces.h"

#include "cluster/launchers/launches.h"
#include "cluster/plan/nccl_network.h"

namespace lockstep::testing {
namespace {

std::string interface_for(const std::string& setting, const std::string& routed) {
  const std::vector<NetworkInterface> interfaces{{"lo", "127.0.0.1"},    {"docker0", "172.17.0.1"},
                                                 {"eth10", "10.10.0.2"}, {"eth1", "10.1.0.2"},
                                                 {"ib0", "fe80::2%ib0"}, {"ib0", "192.0.2.2"},
                                                 {"ib0", "2001:db8::2"}, {"eth1", "fd00::2"}};
  const auto chosen = choose_interface({{"GLOO_SOCKET_IFNAME", setting}}, routed, interfaces);
  return chosen.name + " " + chosen.address;
}

TEST(ChooseInterface, LeavesNcclItsVariableAndInfinibandBetweenNodes) {
  const std::vector<NetworkInterface> plain{{"eth0", "10.0.0.2"}};
  const std::vector<NetworkInterface> fast{{"eth0", "10.0.0.2"}, {"ib0", "192.0.2.2"}};
  EXPECT_FALSE(nccl_knows_its_network({}, 2, plain));
  EXPECT_TRUE(nccl_knows_its_network({{"NCCL_SOCKET_IFNAME", "eth"}}, 2, plain));
  EXPECT_TRUE(nccl_knows_its_network({}, 2, fast));
  EXPECT_FALSE(nccl_knows_its_network({}, 1, fast));
}

TEST(ChooseInterface, FollowsTheRouteUnlessToldOtherwise) {
  const std::array<const char*, 3> cases[] = {{"", "10.1.0.2", "eth1 10.1.0.2"},
                                              {"", "::ffff:10.1.0.2", "eth1 10.1.0.2"},
                                              {"", "fd00::2", "eth1 fd00::2"},
                                              {"", "fe80::2", "ib0 fe80::2%ib0"},
                                              {"", "127.0.1.1", "lo 127.0.1.1"},
                                              {"ib0", "10.1.0.2", "ib0 192.0.2.2"},
                                              {"ib0", "fd00::2", "ib0 2001:db8::2"},
                                              {"ib, eth1", "10.1.0.2", "ib0 192.0.2.2"},
                                              {"eth", "10.1.0.2", "eth1 10.1.0.2"},
                                              {"eth1", "10.10.0.2", "eth1 10.1.0.2"},
                                              {"^docker0,lo", "192.0.2.2", "ib0 192.0.2.2"},
                                              {"^docker,eth,nope", "172.17.0.1", "ib0 192.0.2.2"},
                                              {"^=eth1,docker0", "10.1.0.2", "eth10 10.10.0.2"}};
  for (const auto& [setting, routed, expected] : cases) {
    EXPECT_EQ(interface_for(setting, routed), expected) << setting << " " << routed;
  }
}

TEST(ChooseInterface, ListsTheInterfacesWhenNoneFits) {
  using ::testing::HasSubstr;
  for (const std::string setting : {"nope0", "eth1,nope0", "=eth", "^lo,docker,eth,ib"}) {
    EXPECT_THAT(usage_error_of([&] { return interface_for(setting, "10.1.0.2"); }),
                ::testing::AllOf(HasSubstr("GLOO_SOCKET_IFNAME=" + setting),
                                 HasSubstr("docker0 (172.17.0.1)")));
  }
}

TEST(ChooseInterface, SeesThisHostsLoopback) {
  EXPECT_EQ(choose_interface(env_of("GLOO_SOCKET_IFNAME=lo"), "192.0.2.1").address, "127.0.0.1");
}

}  // namespace
}  // namespace lockstep::testing
