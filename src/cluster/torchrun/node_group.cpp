#include "cluster/torchrun/node_group.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/hash.h"
#include "base/net/cbor.h"
#include "base/net/sockets.h"
#include "cluster/rendezvous/job_credentials.h"

namespace lockstep {

// Of an outcome, only these parts concern other nodes.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Outcome, ending, exit_status, message, may_restart)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NodePlace, node_rank, first_rank, world_size, master_address,
                                   master_port, run_id, job_token)

namespace {

constexpr int kHere = -1;

/// Whether a rank has failed, the stop signal, and the attempt.
using PackedNews = std::tuple<bool, int, int>;

Message to_message(const Outcome& outcome) { return {MessageKind::kOutcome, {to_cbor(outcome)}}; }

}  // namespace

NodeGroup::NodeGroup(const RunPlan& plan)
    : plan_(plan),
      run_id_(plan.meeting.run_id.empty() ? random_hex(8) : plan.meeting.run_id),
      job_token_(make_job_token()) {}

// Node 0 lets the others hang up first: closing a socket with unread bytes can lose its last
// message.
NodeGroup::~NodeGroup() {
  if (!is_hub_ || attempt_ == 0) return;
  const Seconds deadline = clock_.now() + Seconds(1);
  const auto has_hung_up = [](const Peer& peer) { return peer.node.channel.ended(); };
  while (!std::ranges::all_of(peers_, has_hung_up) && clock_.now() < deadline) {
    wait_for_peers(-1);
    for (Peer& peer : peers_) peer.node.channel.exchange();
  }
}

NodePlace NodeGroup::begin_attempt(SignalInbox& signals) {
  if (!met_ && plan_.meeting.nodes > 1) {
    NodeMeeting meeting = meet_nodes(plan_, signals);
    is_hub_ = meeting.is_hub;
    for (PeerNode& node : meeting.peers) peers_.push_back({std::move(node), clock_.now()});
  }
  met_ = true;
  if (is_hub_) return hand_out_places();
  for (serve_peers(); !place_; serve_peers()) {
    if (const auto& loss = peers_.front().outcome) {
      throw Error(loss->message, "see that node's output for the cause");
    }
    wait(signals);
    if (signals.stop_at_once()) throw Stopped(SIGINT, "stopped while waiting for node 0");
  }
  NodePlace place = std::move(*place_);
  place_.reset();
  return place;
}

int NodeGroup::choose_master_port() const {
  const MeetingPlan& meeting = plan_.meeting;
  const std::string address = meeting.master_address == kLoopback ? kLoopback : "";
  const UniqueFd probe = listen_at({address, meeting.master_port.value_or(0)});
  if (probe) return local_endpoint(probe.get()).port;
  const std::string reason = std::generic_category().message(errno);
  throw Error(
      fmt::format("rank 0 cannot listen on port {}: {}", meeting.master_port.value_or(0), reason),
      "choose another with --master-port; a single node needs none");
}

NodePlace NodeGroup::hand_out_places() {
  int next_rank = static_cast<int>(plan_.ranks.size());
  NodePlace place{.world_size = next_rank,
                  .master_address = plan_.meeting.master_address,
                  .master_port = choose_master_port(),
                  .run_id = run_id_,
                  .job_token = job_token_};
  for (const Peer& peer : peers_) place.world_size += peer.node.ranks;
  for (Peer& peer : peers_) {
    NodePlace theirs = place;
    theirs.node_rank = peer.node.node_rank;
    theirs.first_rank = next_rank;
    peer.node.channel.send(Message{MessageKind::kPlace, {to_cbor(theirs)}});
    next_rank += peer.node.ranks;
  }
  return place;
}

void NodeGroup::send_to_all(const Message& message) {
  for (Peer& peer : peers_) peer.node.channel.send(message);
}

void NodeGroup::spread(const News& news, int from_node) {
  const bool new_failure = news.failed && !news_.failed;
  const bool new_stop = news.stop_signal > 0 && news_.stop_signal == 0;
  if (new_failure) {
    news_.failed = true;
    first_to_fail_ = from_node;
  }
  if (new_stop) news_.stop_signal = news.stop_signal;
  if ((new_failure || new_stop) && (is_hub_ || from_node == kHere)) {
    send_to_all(
        {MessageKind::kNews, {to_cbor(PackedNews{new_failure, news_.stop_signal, attempt_})}});
  }
}

void NodeGroup::handle(Peer& peer, const Message& message) {
  if (message.kind == MessageKind::kNews) {
    const auto [failed, stop_signal, attempt] = from_cbor<PackedNews>(message.text(0));
    // A failure belongs to one attempt, and its message may cross with that attempt's outcome.
    spread({failed && attempt == attempt_, stop_signal}, peer.node.node_rank);
  } else if (message.kind == MessageKind::kOutcome && is_hub_) {
    peer.outcome = from_cbor<Outcome>(message.text(0));
  } else if (message.kind == MessageKind::kOutcome) {
    agreed_ = from_cbor<Outcome>(message.text(0));
    news_.failed = false;
    ++attempt_;
  } else if (message.kind == MessageKind::kPlace && !is_hub_) {
    place_ = from_cbor<NodePlace>(message.text(0));
  }
}

void NodeGroup::lose(Peer& peer, const std::string& how) {
  peer.lost = true;
  peer.node.channel = {};
  if (peer.outcome) return;  // Its ranks are done, and the others may still finish.
  peer.outcome = {Ending::kExited, 1,
                  fmt::format("lost node {} (host {}): its lockstep run {}", peer.node.node_rank,
                              peer.node.host, how)};
  spread({.failed = true}, peer.node.node_rank);
}

void NodeGroup::serve_peers() {
  const Seconds now = clock_.now();
  const Seconds limit = plan_.meeting.silence_limit;
  for (Peer& peer : peers_) {
    if (peer.lost) continue;
    if (peer.node.channel.exchange()) peer.last_heard = now;
    while (const auto message = peer.node.channel.pop()) handle(peer, *message);
    if (peer.node.channel.ended()) {
      lose(peer, "ended without a word");
    } else if (now - peer.last_heard > limit) {
      lose(peer, fmt::format("has been silent for {:g} s", limit.count()));
    }
  }
  if (now - last_beat_ > Seconds(0.5)) {
    last_beat_ = now;
    send_to_all({MessageKind::kHeartbeat});
  }
}

void NodeGroup::wait_for_peers(int also_fd) const {
  std::vector<pollfd> fds{{also_fd, POLLIN, 0}};
  for (const Peer& peer : peers_) fds.push_back(peer.node.channel.interest());
  ::poll(fds.data(), fds.size(), 100);
}

void NodeGroup::wait(SignalInbox& signals) {
  wait_for_peers(signals.fd());
  signals.take_while_idle();
}

OtherNodes::News NodeGroup::exchange(const News& here) {
  spread(here, kHere);
  serve_peers();
  return news_;
}

Outcome NodeGroup::pick_outcome(const Outcome& here) const {
  Outcome best = here;
  for (const Peer& peer : peers_) {
    const Outcome there = peer.outcome.value_or(Outcome{});
    const bool came_first = news_.failed && peer.node.node_rank == first_to_fail_;
    if (there.ending > best.ending ||
        (there.ending == best.ending && (came_first || best.message.empty()))) {
      best = there;
    }
  }
  if (news_.stop_signal != 0 || std::ranges::any_of(peers_, &Peer::lost)) best.may_restart = false;
  return best;
}

Outcome NodeGroup::agree(const Outcome& here, SignalInbox& signals) {
  const Seconds start = clock_.now();
  const auto tell_and_hear = [&] {
    const bool is_cause = here.ending != Ending::kEcho || clock_.now() - start > kEchoPatience;
    exchange({here.failed() && is_cause, signals.stop_signal()});
  };
  tell_and_hear();
  if (!is_hub_) send_to_all(to_message(here));
  const auto is_done = [](const Peer& peer) { return peer.outcome.has_value(); };
  while (!agreed_ && !std::ranges::all_of(peers_, is_done)) {
    if (signals.stop_at_once()) return {Ending::kStopped, 128 + SIGINT};
    wait(signals);
    tell_and_hear();
  }
  Outcome outcome = agreed_.value_or(pick_outcome(here));
  agreed_.reset();
  if (is_hub_) {
    send_to_all(to_message(outcome));
    for (Peer& peer : peers_) peer.outcome.reset();
    news_.failed = false;
    ++attempt_;
  }
  return outcome;
}

}  // namespace lockstep
