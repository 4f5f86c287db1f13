#include "cluster/rendezvous/host_search.h"

#include <algorithm>
#include <thread>

#include "base/net/sockets.h"

namespace lockstep {

const std::vector<std::string>& HostSearch::addresses(Seconds now) {
  constexpr std::size_t kHostsAtOnce = 16;
  if (lookup_.valid()) {
    if (lookup_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return addresses_;
    addresses_ = lookup_.get();
    next_turn_ = now + Seconds{1};
  }
  if (hosts_.empty() || now < next_turn_) return addresses_;

  std::vector<std::string> names(std::min(kHostsAtOnce, hosts_.size()));
  for (std::string& name : names) name = hosts_[next_host_++ % hosts_.size()];
  // On a thread that nobody joins, because a dead name server holds a look-up for half a minute.
  std::packaged_task task([names = std::move(names)] {
    std::vector<std::string> found;
    for (const std::string& name : names) {
      if (const auto all = resolve(name); !all.empty()) found.push_back(all.front());
    }
    return found;
  });
  lookup_ = task.get_future();
  std::thread(std::move(task)).detach();
  return addresses_;
}

}  // namespace lockstep
