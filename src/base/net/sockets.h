#pragma once
#include <optional>
#include <string>
#include <vector>

#include "base/os/unique_fd.h"

/// TCP sockets, all non-blocking and closed on exec. Addresses are numeric text.
namespace lockstep {

inline constexpr const char* kLoopback = "127.0.0.1";

struct Endpoint {
  std::string address;
  int port = 0;
  bool operator==(const Endpoint&) const = default;
};

/// `text` in its usual numeric form, if it is an address; IPv6 may be in brackets.
[[nodiscard]] std::optional<std::string> numeric_address(const std::string& text);
[[nodiscard]] bool is_loopback(const std::string& address);
/// A name's addresses, IPv4 first; none if it has none. May block for as long as DNS does.
[[nodiscard]] std::vector<std::string> resolve(const std::string& name);
/// The addresses at which other hosts may reach this one, IPv4 first.
[[nodiscard]] std::vector<std::string> interface_addresses();

/// An empty address means all, IPv4 and IPv6. On failure, returns no socket and sets errno.
[[nodiscard]] UniqueFd listen_at(const Endpoint& endpoint);
/// If nobody is waiting, or on failure, returns no socket and sets errno.
[[nodiscard]] UniqueFd accept_from(int listener);
/// Does not wait: a later failure shows when the socket is read. Returns no socket on an early one.
[[nodiscard]] UniqueFd start_connecting(const Endpoint& endpoint);

// Empty where the socket has none.
[[nodiscard]] Endpoint local_endpoint(int socket);
[[nodiscard]] Endpoint peer_endpoint(int socket);

/// Whether both ends of a connection share a network stack.
[[nodiscard]] bool is_local(int socket);

/// The peer's host has left repeated attempts to send unanswered. For a process that is only
/// frozen, its kernel still answers.
[[nodiscard]] bool is_host_lost(int socket);

/// Raises this process's limit of open files to `count`, as far as it may.
void allow_open_files(std::size_t count);

}  // namespace lockstep
