#include "cluster/plan/interfaces.h"

#include <ifaddrs.h>
#include <lockstep/error.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <system_error>
#include <tuple>

#include "base/net/sockets.h"
#include "base/text.h"

namespace lockstep {
namespace {

using Interfaces = std::vector<NetworkInterface>;

bool is_ipv6(const std::string& address) { return address.find(':') != std::string::npos; }
bool is_link_local(const std::string& address) {
  return address.starts_with("fe80:") || address.starts_with("169.254.");
}

/// A dual-stack socket reports an IPv4 address as "::ffff:10.0.0.1".
std::string unmapped(const std::string& address) {
  const bool mapped = address.starts_with("::ffff:") && address.find('.') != std::string::npos;
  return mapped ? address.substr(address.rfind(':') + 1) : address;
}

NetworkInterface interface_with(const std::string& address, const Interfaces& interfaces) {
  for (const NetworkInterface& each : interfaces) {
    if (each.address == address || each.address.starts_with(address + "%")) return each;
  }
  return {is_loopback(address) ? "lo" : "unknown", address};  // All of 127/8 is loopback's.
}

/// The routed address, else the one most likely to reach where it does. Requires a candidate.
NetworkInterface best_of(const Interfaces& candidates, const NetworkInterface& routed) {
  return *std::ranges::min_element(candidates, {}, [&](const NetworkInterface& each) {
    return std::tuple(each != routed, is_loopback(each.address), is_link_local(each.address),
                      is_ipv6(each.address) != is_ipv6(routed.address));
  });
}

/// GLOO_SOCKET_IFNAME, taken apart.
struct Selection {
  bool excludes = false;
  bool whole_names = false;
  std::vector<std::string> patterns;

  explicit Selection(std::string_view text) {
    excludes = text.starts_with('^');
    if (excludes) text.remove_prefix(1);
    whole_names = text.starts_with('=');
    if (whole_names) text.remove_prefix(1);
    for (const std::string& part : split(text, ',')) {
      if (!trim(part).empty()) patterns.emplace_back(trim(part));
    }
  }

  [[nodiscard]] bool matches(const std::string& pattern, const std::string& name) const {
    return whole_names ? name == pattern : name.starts_with(pattern);
  }
};

[[noreturn]] void refuse(const std::string& setting, const std::string& complaint,
                         const Interfaces& interfaces) {
  std::vector<std::string> known;
  for (const auto& [name, address] : interfaces) known.push_back(name + " (" + address + ")");
  throw UsageError("GLOO_SOCKET_IFNAME=" + setting + " " + complaint +
                       "; the interfaces that are up here are " + join(known, ", "),
                   "name one of them, or unset it to use the one that routes to the other nodes");
}

}  // namespace

Interfaces list_interfaces() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) {
    throw Error("cannot list the network interfaces: " + std::generic_category().message(errno),
                "check that this process may open netlink sockets");
  }
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
  Interfaces interfaces;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr || (each->ifa_flags & IFF_UP) == 0) continue;
    const int family = each->ifa_addr->sa_family;
    if (family != AF_INET && family != AF_INET6) continue;
    std::array<char, NI_MAXHOST> text{};
    const socklen_t size = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    if (::getnameinfo(each->ifa_addr, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) ==
        0) {
      interfaces.push_back({each->ifa_name, text.data()});
    }
  }
  return interfaces;
}

NetworkInterface choose_interface(const Environment& env, const std::string& routed_address) {
  return choose_interface(env, routed_address, list_interfaces());
}

NetworkInterface choose_interface(const Environment& env, const std::string& routed_address,
                                  const Interfaces& interfaces) {
  NetworkInterface routed = interface_with(unmapped(routed_address), interfaces);
  const std::string setting(trim(variable(env, "GLOO_SOCKET_IFNAME")));
  const Selection selection(setting);
  if (selection.patterns.empty()) return routed;

  if (selection.excludes) {
    const auto excluded = [&](const NetworkInterface& each) {
      return std::ranges::any_of(selection.patterns, [&](const std::string& pattern) {
        return selection.matches(pattern, each.name);
      });
    };
    if (!excluded(routed)) return routed;
    Interfaces left = interfaces;
    std::erase_if(left, excluded);
    if (left.empty()) refuse(setting, "excludes every interface", interfaces);
    return best_of(left, routed);
  }

  Interfaces chosen;
  for (const std::string& pattern : selection.patterns) {
    // "eth1" means eth1, not eth10, where both exist.
    const bool is_name = std::ranges::count(interfaces, pattern, &NetworkInterface::name) > 0;
    Interfaces named = interfaces;
    std::erase_if(named, [&](const NetworkInterface& each) {
      return is_name ? each.name != pattern : !selection.matches(pattern, each.name);
    });
    if (named.empty())
      refuse(setting, "names " + pattern + ", which does not exist or has no address", interfaces);
    if (chosen.empty()) chosen = std::move(named);
  }
  return best_of(chosen, routed);
}

}  // namespace lockstep
