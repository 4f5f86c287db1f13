#include "cluster/elastic/reach.h"

#include <poll.h>

#include <chrono>
#include <list>

#include "base/net/sockets.h"

namespace lockstep {

std::optional<Reached> reach_first(std::span<const Applicant> candidates) {
  constexpr std::size_t kMostSockets = 256;
  struct Try {
    Reached target;
    UniqueFd socket;
  };
  std::list<Try> tries;  // Best first.
  for (const Applicant& one : candidates) {
    for (const std::string& address : one.addresses) {
      if (tries.size() == kMostSockets) break;
      if (UniqueFd socket = start_connecting({address, one.port}))
        tries.push_back({{one.id, address}, std::move(socket)});
    }
  }
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  while (!tries.empty()) {
    const bool is_late = std::chrono::steady_clock::now() >= deadline;
    for (auto one = tries.begin(); one != tries.end();) {
      pollfd state{one->socket.get(), POLLOUT, 0};
      ::poll(&state, 1, 0);
      const bool is_connected = state.revents == POLLOUT;
      if (is_connected && (is_late || one->target.id == tries.front().target.id))
        return one->target;
      one = state.revents == 0 || is_connected ? std::next(one) : tries.erase(one);
    }
    if (is_late) break;
    ::poll(nullptr, 0, 2);
  }
  return std::nullopt;
}

}  // namespace lockstep
