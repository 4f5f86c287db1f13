#include "cluster/plan/nccl_network.h"

#include <algorithm>
#include <fstream>

namespace lockstep {
namespace {

constexpr const char* kNcclInterface = "NCCL_SOCKET_IFNAME";

bool names_nccl_interface(const std::string& path) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(std::string(kNcclInterface) + '=')) return true;
  }
  return false;
}

}  // namespace

bool nccl_knows_its_network(const Environment& env, int nodes,
                            const std::vector<NetworkInterface>& interfaces) {
  const std::string named = variable(env, "NCCL_CONF_FILE");
  const auto is_infiniband = [](const NetworkInterface& one) { return one.name.starts_with("ib"); };
  return env.contains(kNcclInterface) ||
         names_nccl_interface(named.empty() ? variable(env, "HOME") + "/.nccl.conf" : named) ||
         names_nccl_interface("/etc/nccl.conf") ||
         (nodes > 1 && std::ranges::any_of(interfaces, is_infiniband));
}

}  // namespace lockstep
