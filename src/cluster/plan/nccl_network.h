#pragma once
#include <vector>

#include "cluster/plan/interfaces.h"

namespace lockstep {

/// Whether NCCL is best left to choose its interface: the site has named one, in the environment or
/// an nccl.conf, or there is InfiniBand between the nodes. Otherwise it would take the first that
/// it finds, which may lead nowhere.
[[nodiscard]] bool nccl_knows_its_network(const Environment& env, int nodes,
                                          const std::vector<NetworkInterface>& interfaces);

}  // namespace lockstep
