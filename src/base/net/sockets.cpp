#include "base/net/sockets.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>

#include "base/text.h"

namespace lockstep {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

using AddressList = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

AddressList look_up(const Endpoint& endpoint, int flags) {
  addrinfo hints{};
  hints.ai_flags = flags | AI_NUMERICSERV;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* list = nullptr;
  const int status =
      ::getaddrinfo(endpoint.address.c_str(), std::to_string(endpoint.port).c_str(), &hints, &list);
  if (status != 0) errno = EADDRNOTAVAIL;
  return {status == 0 ? list : nullptr, ::freeaddrinfo};
}

Endpoint to_endpoint(const sockaddr* address) {
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (::getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return {};
  }
  std::string_view text = host.data();
  constexpr std::string_view kMapped = "::ffff:";  // How an IPv6 socket shows an IPv4 peer.
  if (text.starts_with(kMapped) && text.find('.') != std::string_view::npos) {
    text.remove_prefix(kMapped.size());
  }
  return {std::string(text), static_cast<int>(parse_int(port.data()).value_or(0))};
}

template <typename Query>
Endpoint endpoint_from(Query query, int socket) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  return query(socket, address, &size) == 0 ? to_endpoint(address) : Endpoint{};
}

void set_option(const UniqueFd& socket, int level, int name, int value) {
  (void)::setsockopt(socket.get(), level, name, &value, sizeof value);
}

std::vector<std::string> ipv4_first(std::vector<std::string> addresses) {
  std::ranges::stable_partition(
      addresses, [](const std::string& address) { return address.find(':') == std::string::npos; });
  return addresses;
}

UniqueFd listen_at_one(const Endpoint& endpoint) {
  const AddressList info = look_up(endpoint, AI_NUMERICHOST);
  if (!info) return {};
  UniqueFd socket(::socket(info->ai_family, SOCK_STREAM | kSocketFlags, 0));
  if (!socket) return {};
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (info->ai_family == AF_INET6) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  constexpr int kBacklog = 65535;  // The kernel lowers this to its own limit.
  if (::bind(socket.get(), info->ai_addr, info->ai_addrlen) != 0 ||
      ::listen(socket.get(), kBacklog) != 0) {
    return {};
  }
  return socket;
}

}  // namespace

std::optional<std::string> numeric_address(const std::string& text) {
  const bool bracketed = text.starts_with('[') && text.ends_with(']');
  const AddressList info =
      look_up({bracketed ? text.substr(1, text.size() - 2) : text}, AI_NUMERICHOST);
  if (!info) return std::nullopt;
  return to_endpoint(info->ai_addr).address;
}

bool is_loopback(const std::string& address) {
  return address.starts_with("127.") || address == "::1";
}

std::vector<std::string> resolve(const std::string& name) {
  std::vector<std::string> addresses;
  const AddressList list = look_up({name}, 0);
  for (const addrinfo* info = list.get(); info != nullptr; info = info->ai_next) {
    addresses.push_back(to_endpoint(info->ai_addr).address);
  }
  return ipv4_first(std::move(addresses));
}

std::vector<std::string> interface_addresses() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
  std::vector<std::string> addresses;
  for (const ifaddrs* item = first; item != nullptr; item = item->ifa_next) {
    if (item->ifa_addr == nullptr || (item->ifa_flags & IFF_UP) == 0) continue;
    if (item->ifa_addr->sa_family != AF_INET && item->ifa_addr->sa_family != AF_INET6) continue;
    std::string address = to_endpoint(item->ifa_addr).address;
    // A link-local address means nothing without the name of an interface on the other host.
    if (!is_loopback(address) && !address.starts_with("fe80:")) {
      addresses.push_back(std::move(address));
    }
  }
  return ipv4_first(std::move(addresses));
}

UniqueFd listen_at(const Endpoint& endpoint) {
  if (!endpoint.address.empty()) return listen_at_one(endpoint);
  UniqueFd socket = listen_at_one({"::", endpoint.port});
  if (socket || errno == EADDRINUSE) return socket;
  return listen_at_one({"0.0.0.0", endpoint.port});
}

UniqueFd accept_from(int listener) {
  UniqueFd socket(::accept4(listener, nullptr, nullptr, kSocketFlags));
  if (socket) set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  return socket;
}

UniqueFd start_connecting(const Endpoint& endpoint) {
  const AddressList info = look_up(endpoint, AI_NUMERICHOST);
  if (!info) return {};
  UniqueFd socket(::socket(info->ai_family, SOCK_STREAM | kSocketFlags, 0));
  if (!socket) return {};
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  // The system may pick rank 0's own port for this end, which must not keep rank 0 from it.
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (::connect(socket.get(), info->ai_addr, info->ai_addrlen) != 0 && errno != EINPROGRESS) {
    return {};
  }
  if (local_endpoint(socket.get()) == endpoint) return {};  // It would connect to itself.
  return socket;
}

Endpoint local_endpoint(int socket) { return endpoint_from(::getsockname, socket); }
Endpoint peer_endpoint(int socket) { return endpoint_from(::getpeername, socket); }

bool is_local(int socket) {
  const std::string peer = peer_endpoint(socket).address;
  const std::string self = local_endpoint(socket).address;
  // A connection that was reset has no peer, and must not pass for a remote one.
  return peer.empty() || peer == self || is_loopback(peer) || is_loopback(self);
}

bool is_host_lost(int socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  // Probes take the place of retransmissions once the peer's buffer is full.
  return ::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
         info.tcpi_retransmits + info.tcpi_probes > 1;
}

void allow_open_files(std::size_t count) {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= count) return;
  limit.rlim_cur = std::min<rlim_t>(count, limit.rlim_max);
  (void)::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace lockstep
