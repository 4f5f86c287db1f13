#pragma once
#include <string>
#include <vector>

#include "base/os/environment.h"

namespace lockstep {

/// One address of a network interface.
struct NetworkInterface {
  std::string name;
  std::string address;  ///< Numeric; a link-local IPv6 address ends in "%name".
  bool operator==(const NetworkInterface&) const = default;
};

/// The addresses of this host's interfaces that are up. Throws Error.
[[nodiscard]] std::vector<NetworkInterface> list_interfaces();

/// Where this rank listens for other nodes. `routed_address`, the local numeric address that routes
/// to them, stands unless GLOO_SOCKET_IFNAME rules it out. That variable lists names or prefixes,
/// best first; a leading "^" excludes them instead, and "=" asks for whole names, as in NCCL.
/// Throws UsageError, listing the interfaces, if it leaves none.
[[nodiscard]] NetworkInterface choose_interface(const Environment& env,
                                                const std::string& routed_address);

/// The same among `interfaces`: a pure function.
[[nodiscard]] NetworkInterface choose_interface(const Environment& env,
                                                const std::string& routed_address,
                                                const std::vector<NetworkInterface>& interfaces);

}  // namespace lockstep
