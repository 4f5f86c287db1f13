#include "cluster/link/peer_sockets.h"

#include <lockstep/error.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <cmath>

#include "base/net/sockets.h"

namespace lockstep {
namespace {

constexpr int kDoorbellId = -1;

[[noreturn]] void throw_epoll_error() {
  throw Error("cannot watch the job's sockets: " + std::generic_category().message(errno),
              "raise the limit of open files (ulimit -n)");
}

}  // namespace

PeerSockets::PeerSockets(std::vector<Channel> channels, int doorbell)
    : channels_(std::move(channels)), doorbell_(doorbell), epoll_(::epoll_create1(EPOLL_CLOEXEC)) {
  if (!epoll_) throw_epoll_error();
  watch(EPOLL_CTL_ADD, doorbell_, kDoorbellId, false);
  for (int rank = 0; rank < std::ssize(channels_); ++rank) {
    if (channels_[rank].fd() < 0) continue;
    watch(EPOLL_CTL_ADD, channels_[rank].fd(), rank, channels_[rank].has_unsent());
    serve(rank, early_);
  }
}

void PeerSockets::watch(int operation, int fd, int id, bool for_writing) {
  epoll_event event{};
  event.events = EPOLLIN;
  if (for_writing) event.events |= EPOLLOUT;
  event.data.fd = id;
  if (::epoll_ctl(epoll_.get(), operation, fd, &event) != 0) throw_epoll_error();
}

void PeerSockets::send(int rank, const SharedMessage& message) {
  Channel& channel = channels_[rank];
  const bool had_unsent = channel.has_unsent();
  channel.send(message);
  if (channel.has_unsent() != had_unsent) watch(EPOLL_CTL_MOD, channel.fd(), rank, !had_unsent);
}

void PeerSockets::send_to_all(const SharedMessage& message) {
  for (int rank = 0; rank < std::ssize(channels_); ++rank) send(rank, message);
}

bool PeerSockets::has_lost_host_of(int rank) const { return is_host_lost(channels_[rank].fd()); }

void PeerSockets::serve(int rank, std::vector<Arrival>& arrivals) {
  Channel& channel = channels_[rank];
  const bool had_unsent = channel.has_unsent();
  const bool heard = channel.exchange();
  Arrival arrival{rank, {}, channel.in_transfer(), channel.ended()};
  while (auto message = channel.pop()) arrival.messages.push_back(std::move(*message));
  if (channel.ended()) {
    watch(EPOLL_CTL_DEL, channel.fd(), rank, false);
    channel = {};
  } else if (channel.has_unsent() != had_unsent) {
    watch(EPOLL_CTL_MOD, channel.fd(), rank, !had_unsent);
  }
  if (heard || arrival.ended || !arrival.messages.empty()) arrivals.push_back(std::move(arrival));
}

std::vector<PeerSockets::Arrival> PeerSockets::wait(Seconds longest) {
  if (!early_.empty()) return std::exchange(early_, {});
  std::array<epoll_event, 64> events{};
  const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(),
                                 std::max(0, static_cast<int>(std::ceil(longest.count() * 1000))));
  std::vector<Arrival> arrivals;
  for (int i = 0; i < count; ++i) {
    if (const int id = events[i].data.fd; id != kDoorbellId) {
      serve(id, arrivals);
    } else {
      eventfd_t rings = 0;
      (void)::eventfd_read(doorbell_, &rings);
    }
  }
  return arrivals;
}

}  // namespace lockstep
