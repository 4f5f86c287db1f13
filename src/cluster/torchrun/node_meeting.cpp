#include "cluster/torchrun/node_meeting.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/console.h"
#include "base/net/cbor.h"
#include "base/net/dialer.h"
#include "base/net/gather.h"
#include "base/os/environment.h"
#include "base/text.h"
#include "cluster/rendezvous/job_credentials.h"
#include "cluster/supervisor/signals.h"

namespace lockstep {
namespace {

constexpr int kUnnumbered = -1;

struct NodeHello {
  int nodes = 0;
  int max_restarts = 0;
  int node_rank = kUnnumbered;
  int ranks = 0;
  std::string host;
  bool operator==(const NodeHello&) const = default;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NodeHello, nodes, max_restarts, node_rank, ranks, host)

Message to_message(const NodeHello& hello) { return {MessageKind::kHello, {to_cbor(hello)}}; }
NodeHello read_node_hello(const Message& message) { return from_cbor<NodeHello>(message.text(0)); }

Abort gave_up(Seconds waited, const std::string& waiting_for) {
  return {fmt::format("gave up after {:g} s of waiting for {}", waited.count(), waiting_for),
          "start every node with the same address, port and --rdzv-id, and check that no firewall "
          "is in the way; --rdzv-conf join_timeout=SECONDS allows longer"};
}

class NodeRoster final : public Roster {
 public:
  NodeRoster(const NodeHello& self, std::string where) : arrived_{self}, where_(std::move(where)) {}

  std::optional<Refusal> admit(const Message& message) override {
    const NodeHello hello = read_node_hello(message);
    if (auto abort = disagreement(hello)) return Refusal{std::move(*abort), true};
    if (arrived_.size() > expected()) {
      return Refusal{{fmt::format("host {} came after all {} nodes", hello.host, hello.nodes),
                      "start as many nodes as --nnodes says", 2}};
    }
    arrived_.push_back(hello);
    return std::nullopt;
  }

  // Nodes are often started by hand, so one that was stopped may be started again.
  std::optional<Abort> leave(const Message& message,
                             const std::optional<Abort>& /*reason*/) override {
    arrived_.erase(std::find(arrived_.begin() + 1, arrived_.end(), read_node_hello(message)));
    return std::nullopt;
  }

  [[nodiscard]] std::size_t expected() const override { return self().nodes - 1; }

  [[nodiscard]] std::string absent() const override {
    if (self().node_rank == kUnnumbered) {
      return fmt::format("{} of the {} nodes at {}", self().nodes - std::ssize(arrived_),
                         self().nodes, where_);
    }
    std::vector<int> absent;
    for (int node = 1; node < self().nodes; ++node) {
      if (std::ranges::count(arrived_, node, &NodeHello::node_rank) == 0) absent.push_back(node);
    }
    return fmt::format("node{} at {}", describe_ranks(absent).substr(sizeof "rank" - 1), where_);
  }

  [[nodiscard]] Abort time_out(Seconds waited) const override { return gave_up(waited, absent()); }

 private:
  [[nodiscard]] const NodeHello& self() const { return arrived_.front(); }

  [[nodiscard]] std::optional<Abort> disagreement(const NodeHello& hello) const {
    constexpr const char* kMakeEqual = "give the same value on every node";
    for (const auto& [flag, value] : {std::pair{"--nnodes", &NodeHello::nodes},
                                      std::pair{"--max-restarts", &NodeHello::max_restarts}}) {
      if (self().*value == hello.*value) continue;
      return Abort{fmt::format("{} is {} on node 0 (host {}), but {} on host {}", flag,
                               self().*value, self().host, hello.*value, hello.host),
                   kMakeEqual, 2};
    }
    if ((hello.node_rank == kUnnumbered) != (self().node_rank == kUnnumbered)) {
      return Abort{fmt::format("hosts {} and {} differ in --rdzv-backend", self().host, hello.host),
                   kMakeEqual, 2};
    }
    const auto twin = std::ranges::find(arrived_, hello.node_rank, &NodeHello::node_rank);
    if (hello.node_rank == kUnnumbered || twin == arrived_.end()) return std::nullopt;
    return Abort{fmt::format("hosts {} and {} both have --node-rank {}", twin->host, hello.host,
                             hello.node_rank),
                 "give each node its own --node-rank", 2};
  }

  std::vector<NodeHello> arrived_;  ///< This node first.
  std::string where_;
};

std::string describe_place(const MeetingPlan& plan, int port) {
  return fmt::format("{} port {}", plan.host, port);
}

/// No socket if this node is not to be node 0.
UniqueFd try_to_listen(const MeetingPlan& plan, const std::vector<std::string>& addresses) {
  const auto is_own = [](const std::string& address) {
    return static_cast<bool>(listen_at({address}));
  };
  const bool must = plan.node_rank ? plan.node_rank == 0 : plan.is_host == true;
  const bool may = !plan.node_rank && !plan.is_host &&
                   (plan.host == host_name() || std::ranges::any_of(addresses, is_own));
  if (!must && !may) return {};
  // A host's own name may stand for a loopback address there, and for a real one elsewhere.
  const bool names_loopback = !addresses.empty() && is_loopback(addresses.front()) &&
                              (plan.host == "localhost" || numeric_address(plan.host));
  int error = 0;
  for (const int port : plan.ports) {
    UniqueFd listener = listen_at({names_loopback ? addresses.front() : "", port});
    if (listener) return listener;
    error = errno;
  }
  if (!must && error == EADDRINUSE) return {};  // Most likely by another node on this host.
  throw Error(
      fmt::format("node 0 cannot listen at {}: {}", describe_place(plan, plan.ports.front()),
                  std::generic_category().message(error)),
      "choose another port, and give each node its own --node-rank");
}

/// Nodes with no number go by host name, so that a rerun gives each host the same ranks.
NodeMeeting welcome_nodes(std::vector<Peer> peers) {
  NodeMeeting meeting;
  for (Peer& peer : peers) {
    const NodeHello hello = read_node_hello(peer.hello);
    peer.channel.send(Message{MessageKind::kWelcome, {host_name()}});
    meeting.peers.push_back({std::move(peer.channel), hello.node_rank, hello.host, hello.ranks});
  }
  std::ranges::sort(meeting.peers, {},
                    [](const PeerNode& peer) { return std::tie(peer.node_rank, peer.host); });
  int node_rank = 0;
  for (PeerNode& peer : meeting.peers) peer.node_rank = ++node_rank;
  return meeting;
}

std::string describe_hub(const MeetingPlan& plan, const Dialer& dialer) {
  if (dialer.probes().empty()) return "node 0, but no host is named " + plan.host;
  const bool taken = dialer.probes().front().stranger_since().has_value();
  return fmt::format("node 0 at {}{}", describe_place(plan, plan.ports.front()),
                     taken ? ", where there is another job" : "");
}

std::optional<Abort> stop_request(SignalInbox& signals) {
  signals.take_while_idle();
  const int signal = signals.stop_signal();
  if (signal == 0) return std::nullopt;
  return Abort{fmt::format("host {} was stopped by {} before all nodes had arrived", host_name(),
                           signal_name(signal)),
               "", 128 + signal};
}

}  // namespace

NodeMeeting meet_nodes(const RunPlan& run, SignalInbox& signals) {
  const MeetingPlan& plan = run.meeting;
  const Environment& env = run.command.environment;
  const NodeHello self{plan.nodes, run.max_restarts, plan.node_rank.value_or(kUnnumbered),
                       static_cast<int>(run.ranks.size()), host_name()};
  // There is no run directory here, but a batch job's nodes share the one that it was sent from.
  const Credentials credentials =
      job_credentials("nodes of " + plan.job, env, in_batch_job(env) ? "." : "");
  Deadline deadline(plan.join_timeout, plan.silence_limit,
                    [&](Seconds /*waited*/) { return stop_request(signals); });
  Dialer dialer(credentials, deadline);
  std::vector<Endpoint> endpoints;
  for (Seconds next_lookup{0};;) {
    if (deadline.waited() >= next_lookup) {
      next_lookup = deadline.waited() + Seconds{1};
      const std::vector<std::string> addresses = resolve(plan.host);
      if (UniqueFd listener = try_to_listen(plan, addresses)) {
        NodeRoster roster(self, describe_place(plan, local_endpoint(listener.get()).port));
        return welcome_nodes(gather_peers(std::move(listener), credentials, roster, deadline));
      }
      endpoints.clear();
      for (const std::string& address : addresses) {
        for (const int port : plan.ports) endpoints.push_back({address, port});
      }
    }
    if (auto channel = dialer.dial(endpoints)) {
      const auto welcome = await_welcome(*channel, to_message(self), deadline);
      if (!welcome) continue;  // Node 0 has gone, and may be started again.
      NodeMeeting meeting{.is_hub = false};
      meeting.peers.push_back({.channel = std::move(*channel), .host = welcome->text(0)});
      return meeting;
    }
    if (deadline.timed_out()) throw_abort(gave_up(plan.join_timeout, describe_hub(plan, dialer)));
    if (deadline.time_to_remind()) console::warn("waiting for " + describe_hub(plan, dialer));
  }
}

}  // namespace lockstep
