#include "cluster/torchrun/node_meeting.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <cerrno>
#include <list>
#include <system_error>

#include "base/console.h"
#include "base/net/sockets.h"
#include "base/os/environment.h"
#include "base/os/running_clock.h"
#include "base/text.h"
#include "cluster/supervisor/signals.h"

// A guest says hello; node 0 answers "wait", and then "met" or "refused" to all.
namespace lockstep {
namespace {

using watch::Seconds;

constexpr const char* kHello = "lockstep-run-1";
constexpr Seconds kAnswerTime{5};
constexpr Seconds kFirstReminder{10};
constexpr Seconds kBetweenReminders{60};

std::string describe_nodes(const std::vector<int>& nodes) {
  return "node" + describe_ranks(nodes).substr(std::string_view("rank").size());
}

class Attendee {
 public:
  Attendee(const MeetingPlan& plan, int ranks, int max_restarts, SignalInbox& signals)
      : plan_(plan), ranks_(ranks), max_restarts_(max_restarts), signals_(signals) {}

  Meeting attend() {
    for (;;) {
      const std::vector<std::string> addresses = watch::resolve(plan_.host);
      if (const UniqueFd listener = try_to_listen(addresses)) return host(listener);
      if (addresses.empty()) waiting_for_ = "node 0, but no host is named " + plan_.host;
      for (const int port : plan_.ports) {
        for (const std::string& address : addresses) {
          if (auto meeting = visit({address, port})) return std::move(*meeting);
        }
      }
      for (int pauses = 0; pauses < (addresses.empty() ? 20 : 2); ++pauses) wait({});
    }
  }

 private:
  [[nodiscard]] std::string place(int port) const {
    return fmt::format("{} port {}", plan_.host, port);
  }

  void wait(std::vector<int> fds) {
    fds.push_back(signals_.fd());
    wait_briefly(fds);
    signals_.take_while_idle();
    if (const int signal = signals_.stop_signal(); signal != 0) {
      throw Stopped(signal, fmt::format("stopped by {} while waiting for {}", signal_name(signal),
                                        waiting_for_));
    }
    if (clock_.now() > plan_.join_timeout) {
      throw Error(fmt::format("gave up after {:g} s of waiting for {}", plan_.join_timeout.count(),
                              waiting_for_),
                  "start every node with the same address, port and --rdzv-id, and check that no "
                  "firewall is in the way; --rdzv-conf join_timeout=SECONDS allows longer");
    }
    if (clock_.now() > next_reminder_) {
      console::warn("still waiting for " + waiting_for_);
      next_reminder_ += kBetweenReminders;
    }
  }

  [[nodiscard]] UniqueFd try_to_listen(const std::vector<std::string>& addresses) const {
    const auto is_own = [](const std::string& address) {
      return static_cast<bool>(watch::listen_at({address}));
    };
    const bool must = plan_.node_rank ? plan_.node_rank == 0 : plan_.is_host == true;
    const bool may = !plan_.node_rank && !plan_.is_host &&
                     (plan_.host == host_name() || std::ranges::any_of(addresses, is_own));
    if (!must && !may) return {};
    // A host's own name may stand for a loopback address there, and for a real one elsewhere.
    const bool names_loopback = !addresses.empty() && watch::is_loopback(addresses.front()) &&
                                (plan_.host == "localhost" || watch::numeric_address(plan_.host));
    int error = 0;
    for (const int port : plan_.ports) {
      UniqueFd listener = watch::listen_at({names_loopback ? addresses.front() : "", port});
      if (listener) return listener;
      error = errno;
    }
    if (!must && error == EADDRINUSE) return {};  // Most likely by another node on this host.
    throw Error(fmt::format("node 0 cannot listen at {}: {}", place(plan_.ports.front()),
                            std::generic_category().message(error)),
                "choose another port, and give each node its own --node-rank");
  }

  // Returns nothing if this job's node 0 is not there, or goes away.
  std::optional<Meeting> visit(const watch::Endpoint& endpoint) {
    NodeLine line(watch::start_connecting(endpoint));
    line.send({kHello, plan_.job, std::to_string(plan_.nodes), std::to_string(max_restarts_),
               std::to_string(plan_.node_rank.value_or(-1)), std::to_string(ranks_), host_name()});
    Seconds deadline = clock_.now() + kAnswerTime;
    std::string hub;
    while (clock_.now() < deadline) {
      const std::optional<Note> note = line.receive();
      if (!note) {
        if (line.ended()) break;
        wait({line.fd()});
      } else if (note->text(0) == "wait") {
        hub = note->text(1);
        waiting_for_ = "the other nodes to join node 0 on host " + hub;
        deadline = Seconds::max();
      } else if (note->text(0) == "met") {
        Meeting meeting{.is_hub = false};
        meeting.peers.push_back({.line = std::move(line), .host = hub});
        return meeting;
      } else if (note->text(0) == "refused") {
        throw UsageError(note->text(1), note->text(2));
      } else {
        waiting_for_ =
            fmt::format("node 0 at {}, where there is another job", place(endpoint.port));
        break;
      }
    }
    if (!hub.empty()) waiting_for_ = "node 0, which has left " + place(endpoint.port);
    return std::nullopt;
  }

  Meeting host(const UniqueFd& listener) {
    watch::allow_open_files(static_cast<std::size_t>(plan_.nodes + 8 * ranks_) + 256);
    const int port = watch::local_endpoint(listener.get()).port;
    std::list<std::pair<NodeLine, Seconds>> strangers;
    while (std::ssize(peers_) + 1 < plan_.nodes) {
      waiting_for_ = fmt::format("{} at {}", describe_absent(), place(port));
      std::vector<int> fds{listener.get()};
      for (const auto& stranger : strangers) fds.push_back(stranger.first.fd());
      wait(fds);
      std::erase_if(peers_,
                    [](PeerNode& peer) { return peer.line.receive() || peer.line.ended(); });
      while (UniqueFd socket = watch::accept_from(listener.get())) {
        strangers.emplace_back(NodeLine(std::move(socket)), clock_.now());
      }
      strangers.remove_if([&](auto& stranger) {
        auto& [line, arrival] = stranger;
        const std::optional<Note> hello = line.receive();
        if (!hello) return line.ended() || clock_.now() - arrival > 2 * kAnswerTime;
        admit(std::move(line), *hello);
        return true;
      });
    }
    number_peers();
    for (PeerNode& peer : peers_) peer.line.send({"met"});
    return {.peers = std::move(peers_)};
  }

  [[nodiscard]] std::string describe_absent() const {
    if (!plan_.node_rank) {
      return fmt::format("{} of the {} nodes", plan_.nodes - 1 - std::ssize(peers_), plan_.nodes);
    }
    std::vector<int> absent;
    for (int node = 1; node < plan_.nodes; ++node) {
      if (std::ranges::count(peers_, node, &PeerNode::node_rank) == 0) absent.push_back(node);
    }
    return describe_nodes(absent);
  }

  void admit(NodeLine line, const Note& hello) {
    PeerNode peer{std::move(line), hello.number(4), hello.text(6), hello.number(5)};
    // A guest that tired of waiting for the answer has hung up, and will call again.
    if (hello.text(0) != kHello || peer.ranks < 1 || peer.ranks > kMaxRanksPerNode ||
        peer.line.receive() || peer.line.ended()) {
      return;
    }
    if (hello.text(1) != plan_.job || std::ssize(peers_) + 1 == plan_.nodes) {
      peer.line.send({"another job"});
      return;
    }
    const auto twin = std::ranges::find(peers_, peer.node_rank, &PeerNode::node_rank);
    const std::string twin_host = twin == peers_.end() ? host_name() : twin->host;
    const bool is_twin = peer.node_rank == 0 || (peer.node_rank > 0 && twin != peers_.end());
    peer.line.send({"wait", host_name()});
    const PeerNode& added = peers_.emplace_back(std::move(peer));

    const auto require_same = [&](const char* flag, int here, int there) {
      if (here == there) return;
      refuse_all(fmt::format("{} is {} on node 0 (host {}), but {} on host {}", flag, here,
                             host_name(), there, added.host),
                 "give the same value on every node");
    };
    require_same("--nnodes", plan_.nodes, hello.number(2));
    require_same("--max-restarts", max_restarts_, hello.number(3));
    if (is_twin) {
      refuse_all(fmt::format("hosts {} and {} both have --node-rank {}", twin_host, added.host,
                             added.node_rank),
                 "give each node its own --node-rank");
    }
    if ((added.node_rank >= 0) != plan_.node_rank.has_value()) {
      refuse_all(fmt::format("hosts {} and {} differ in --rdzv-backend", host_name(), added.host),
                 "give the same value on every node");
    }
  }

  [[noreturn]] void refuse_all(const std::string& cause, const std::string& remedy) {
    for (PeerNode& peer : peers_) peer.line.send({"refused", cause, remedy});
    throw UsageError(cause, remedy);
  }

  // By host name where no number was given, so that a rerun gives each host the same ranks.
  void number_peers() {
    std::ranges::sort(peers_, {},
                      [](const PeerNode& peer) { return std::tie(peer.node_rank, peer.host); });
    int node_rank = 0;
    for (PeerNode& peer : peers_) peer.node_rank = ++node_rank;
  }

  const MeetingPlan& plan_;
  int ranks_;
  int max_restarts_;
  SignalInbox& signals_;
  watch::RunningClock clock_;
  Seconds next_reminder_ = kFirstReminder;
  std::string waiting_for_ = "node 0 at " + place(plan_.ports.front());
  std::vector<PeerNode> peers_;
};

}  // namespace

Meeting meet_nodes(const MeetingPlan& plan, int ranks, int max_restarts, SignalInbox& signals) {
  return Attendee(plan, ranks, max_restarts, signals).attend();
}

}  // namespace lockstep
