// The rendezvous as ranks other than 0 see it.
#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>

#include "base/console.h"
#include "cluster/rendezvous/address_book.h"
#include "cluster/rendezvous/probe.h"
#include "cluster/rendezvous/rendezvous.h"

namespace lockstep::watch {
namespace {

constexpr Seconds kLongestWait{0.1};

class Guest {
 public:
  Guest(const LinkOptions& options, const Hello& self)
      : options_(options), self_(self), book_(options), patience_(options) {}

  Meeting run() {
    Channel channel = find_main_rank();
    probes_.clear();
    channel.send(to_message(self_));
    return await_welcome(std::move(channel));
  }

 private:
  /// Tries all endpoints at once, so that no silent one delays the others.
  Channel find_main_rank() {
    while (true) {
      update_probes();
      for (Probe& probe : probes_) {
        if (probe.resting() && probe.next_knock() <= patience_.waited()) {
          probe.knock(patience_.waited());
        }
      }
      Seconds pause = kLongestWait;
      for (const Probe& probe : probes_) {
        if (probe.resting()) pause = std::min(pause, probe.next_knock() - patience_.waited());
      }
      advance_probes(pause);
      if (std::ranges::any_of(probes_, &Probe::proven)) {
        if (Probe* best = settle_on_best()) return std::move(best->channel());
      }
      check_patience();
    }
  }

  /// Keeps one probe for each endpoint in the book, in its order.
  void update_probes() {
    std::vector<Probe> old = std::exchange(probes_, {});
    for (const Endpoint& endpoint : book_.endpoints(patience_.waited())) {
      if (std::ranges::find(probes_, endpoint, &Probe::endpoint) != probes_.end()) continue;
      const auto known = std::ranges::find(old, endpoint, &Probe::endpoint);
      probes_.push_back(known != old.end() ? std::move(*known) : Probe(endpoint, options_.token));
    }
  }

  void advance_probes(Seconds longest_wait) {
    std::vector<pollfd> sockets;
    for (Probe& probe : probes_) sockets.push_back(probe.channel().interest());
    patience_.wait(sockets, longest_wait);
    for (Probe& probe : probes_) probe.advance(patience_.waited());
  }

  /// Rank 0 has answered at one address. Better ones get a moment to answer too, so that all ranks
  /// end up on one network, whichever happened to be quickest.
  Probe* settle_on_best() {
    const int port = std::ranges::find_if(probes_, &Probe::proven)->endpoint().port;
    for (Probe& probe : probes_) {
      if (probe.proven()) break;
      if (probe.resting() && probe.endpoint().port == port) probe.knock(patience_.waited());
    }
    const Seconds deadline = patience_.waited() + Seconds{1};
    while (true) {
      const bool out_of_time = patience_.waited() >= deadline;
      const auto best = std::ranges::find_if(probes_, [&](const Probe& probe) {
        return probe.proven() ||
               (!out_of_time && !probe.resting() && probe.endpoint().port == port);
      });
      if (best == probes_.end()) return nullptr;
      if (best->proven()) return &*best;
      advance_probes(kLongestWait);
    }
  }

  void check_patience() {
    if (const auto stop = patience_.stop_request()) throw_abort(*stop);
    check_for_stranger();
    if (patience_.timed_out()) {
      throw Error(fmt::format("rank {} on host {} did not reach rank 0 within {:g} s: {}",
                              self_.rank, self_.host, options_.timeout.count(), book_.describe()),
                  "check that rank 0 was started, and set MASTER_ADDR to an address at which this "
                  "host reaches it; if it is only slow to start, raise --timeout");
    }
    if (patience_.time_to_speak()) {
      console::warn(fmt::format("rank {} on host {} is waiting for rank 0: {}", self_.rank,
                                self_.host, book_.describe()));
    }
  }

  /// If the one port that rank 0 may use was taken, rank 0 has failed, and could tell nobody.
  void check_for_stranger() const {
    constexpr Seconds kGrace{
        20};  // The stranger may be the last start of this job, on its way out.
    if (!options_.main_port) return;
    for (const Probe& probe : probes_) {
      const auto since = probe.stranger_since();
      if (!since || !book_.is_main_address(probe.endpoint().address)) continue;
      if (patience_.waited() - *since < kGrace && !patience_.timed_out()) continue;
      throw Error(
          fmt::format("rank {} on host {} found port {} of {} held by something that is not rank 0 "
                      "of this job",
                      self_.rank, self_.host, probe.endpoint().port, probe.endpoint().address),
          "set MASTER_PORT to a free port, or unset it to have one chosen; if LOCKSTEP_JOB_TOKEN "
          "is set, it must be the same on all ranks");
    }
  }

  /// Rank 0 keeps the time-out from here on, since it knows who is missing.
  Meeting await_welcome(Channel channel) {
    const std::string main = peer_endpoint(channel.fd()).address;
    Seconds heard_at = patience_.waited();
    while (!channel.ended() && patience_.waited() - heard_at < silence_limit(options_.timeout)) {
      if (const auto stop = patience_.stop_request()) {
        channel.send(to_message(*stop));
        throw_abort(*stop);
      }
      std::vector<pollfd> sockets{channel.interest()};
      patience_.wait(sockets, kLongestWait);
      if (channel.exchange()) heard_at = patience_.waited();
      while (const auto message = channel.pop()) {
        if (message->kind == Kind::kAbort) throw_abort(read_abort(*message));
        if (message->kind != Kind::kWelcome) continue;
        const Welcome welcome = read_welcome(*message);
        Meeting meeting{.members = {welcome.main, welcome.self},
                        .local_address = welcome.local_address,
                        .node_count = welcome.node_count,
                        .node_size = welcome.node_size};
        if (meeting.local_address.empty()) {
          meeting.local_address = local_endpoint(channel.fd()).address;
        }
        meeting.channels.push_back(std::move(channel));
        return meeting;
      }
    }
    throw Error(fmt::format("rank 0 at {} {} before all ranks had arrived", main,
                            channel.ended() ? "ended" : "stopped answering"),
                "see the output of rank 0 for the reason");
  }

  const LinkOptions& options_;
  const Hello& self_;
  AddressBook book_;
  Patience patience_;
  std::vector<Probe> probes_;
};

}  // namespace

Meeting join_meeting(const LinkOptions& options, const Hello& self) {
  return Guest(options, self).run();
}

}  // namespace lockstep::watch
