#include "base/net/gather.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <list>
#include <set>

#include "base/console.h"
#include "base/hash.h"
#include "base/net/handshake.h"
#include "base/net/secret_file.h"
#include "base/net/sockets.h"

namespace lockstep {
namespace {

/// Once a batch job has refused what seems to be one of its own processes, waiting out the whole
/// time-out would waste the allocation. It waits this long, in case that was a stray one.
constexpr Seconds kWaitAfterDenial{30};

class Gathering {
 public:
  Gathering(UniqueFd listener, const Credentials& credentials, Roster& roster, Deadline& deadline)
      : listener_(std::move(listener)),
        credentials_(credentials),
        roster_(roster),
        deadline_(deadline),
        secret_file_(credentials.directories) {}

  std::vector<Peer> run() {
    while (peers_.size() < roster_.expected()) {
      if (const auto stop = deadline_.stop_request()) give_up(*stop);
      if (deadline_.timed_out() || deadline_.waited() >= give_up_at_) give_up(time_out());
      if (deadline_.time_to_remind()) console::warn("waiting for " + roster_.absent());
      serve_sockets();
      if (deadline_.waited() >= next_heartbeat_) {
        next_heartbeat_ = deadline_.waited() + deadline_.silence_limit() / 8;
        send_to_peers({MessageKind::kWaiting});
      }
    }
    return std::move(peers_);
  }

 private:
  /// A connection that is not yet a peer's.
  struct Visitor {
    Channel channel;
    std::string challenge;
    bool proven = false;
  };

  void serve_sockets() {
    std::vector<pollfd> sockets;
    for (const Peer& peer : peers_) sockets.push_back(peer.channel.interest());
    for (const Visitor& visitor : visitors_) sockets.push_back(visitor.channel.interest());
    sockets.push_back({listener_.get(), POLLIN, 0});
    deadline_.wait(sockets);

    auto socket = sockets.begin();
    for (auto peer = peers_.begin(); peer != peers_.end();) {
      const bool stays = (socket++)->revents == 0 || serve_peer(*peer);
      peer = stays ? std::next(peer) : peers_.erase(peer);
    }
    for (auto visitor = visitors_.begin(); visitor != visitors_.end();) {
      const bool stays = (socket++)->revents == 0 || serve_visitor(*visitor);
      visitor = stays ? std::next(visitor) : visitors_.erase(visitor);
    }
    if (socket->revents != 0) greet_visitors();
  }

  void greet_visitors() {
    // Few at a time, so that a flood cannot push out a peer that is about to answer.
    for (int count = 0; count < 16; ++count) {
      UniqueFd socket = accept_from(listener_.get());
      if (!socket) {
        if (errno == EMFILE || errno == ENFILE) make_room();
        return;
      }
      if (visitors_.size() >= 256 + 2 * roster_.expected()) make_room();
      Visitor& visitor =
          visitors_.emplace_back(Visitor{Channel(std::move(socket)), random_hex(16)});
      const std::string tag = sign(credentials_.job, Purpose::kTag, visitor.challenge);
      visitor.channel.send(
          Message{MessageKind::kGreeting, {visitor.challenge, tag, secret_file_.name()}});
    }
  }

  void make_room() {
    if (visitors_.empty()) {
      give_up({"too many files are open to go on waiting for " + roster_.absent(),
               "raise the limit of open files (ulimit -n) above the number of ranks"});
    }
    const auto oldest = std::ranges::find(visitors_, false, &Visitor::proven);
    if (oldest != visitors_.end()) visitors_.erase(oldest);
  }

  /// Returns whether it is still a visitor.
  bool serve_visitor(Visitor& visitor) {
    visitor.channel.exchange();
    try {
      while (auto message = visitor.channel.pop()) {
        if (visitor.proven) {
          if (message->kind == MessageKind::kHello) admit(visitor.channel, std::move(*message));
          return false;
        }
        visitor.proven = message->kind == MessageKind::kProofs && check_proofs(visitor, *message);
        if (!visitor.proven) return false;
      }
    } catch (const ProtocolError&) {
      return false;
    }
    return !visitor.channel.ended();
  }

  bool check_proofs(Visitor& visitor, const Message& proofs) {
    Channel& channel = visitor.channel;
    const std::string text = transcript(credentials_.job, local_endpoint(listener_.get()).port,
                                        visitor.challenge + proofs.text(0));
    if (!is_signed(credentials_.job, Purpose::kTag, text, proofs.text(1))) return false;
    const std::string address = peer_endpoint(channel.fd()).address;
    for (const Key& key : keys_for(credentials_, secret_file_.secret(), channel.fd())) {
      const auto proves_key = [&](const std::string& proof) {
        return is_signed(key.text, Purpose::kCaller, text, proof);
      };
      if (std::ranges::none_of(proofs.fields, proves_key)) continue;
      if (!key.is_secret) warn_of_open_port(address);
      channel.trust();
      channel.send(Message{MessageKind::kAccepted, {sign(key.text, Purpose::kListener, text)}});
      return true;
    }
    channel.send(Message{MessageKind::kDenied});
    note_denial(address);
    if (!credentials_.batch_user.empty() &&
        is_signed(credentials_.batch_user, Purpose::kUser, text, proofs.text(2))) {
      give_up_at_ = deadline_.waited() + kWaitAfterDenial;
    }
    return false;
  }

  void warn_of_open_port(const std::string& address) {
    if (credentials_.private_hosts || std::exchange(warned_of_open_port_, true)) return;
    console::warn(fmt::format(
        "host {} shares no secret with this one, so it was admitted by its user's name or id "
        "alone; set LOCKSTEP_JOB_TOKEN on all nodes if others can reach their network",
        address));
  }

  void note_denial(const std::string& address) {
    denial_ = fmt::format("a process at {} that has no secret in common with this job", address);
    if (denied_.size() < 10 && denied_.insert(address).second) {
      console::warn(fmt::format("refused {}; if it is the job's own, {}", denial_, kShareASecret));
    }
  }

  void admit(Channel& channel, Message hello) {
    if (const auto refusal = roster_.admit(hello)) {
      channel.send(to_message(refusal->abort));
      if (refusal->ends_meeting) give_up(refusal->abort);
      refusal_ = refusal->abort.cause;
      console::warn("refused a process: " + refusal_);
      return;
    }
    peers_.push_back({std::move(channel), std::move(hello)});
    if (!serve_peer(peers_.back())) peers_.pop_back();
  }

  /// Returns whether it is still there.
  bool serve_peer(Peer& peer) {
    peer.channel.exchange();
    std::optional<Abort> reason;
    while (const auto message = peer.channel.pop()) {
      if (message->kind == MessageKind::kAbort) reason = read_abort(*message);
    }
    if (!reason && !peer.channel.ended()) return true;
    if (const auto abort = roster_.leave(peer.hello, reason)) give_up(*abort);
    return false;
  }

  void send_to_peers(Message message) {
    const SharedMessage shared = share(std::move(message));
    for (Peer& peer : peers_) peer.channel.send(shared);
  }

  [[noreturn]] void give_up(const Abort& abort) {
    send_to_peers(to_message(abort));
    throw_abort(abort);
  }

  [[nodiscard]] Abort time_out() const {
    Abort abort = roster_.time_out(
        deadline_.timed_out() ? deadline_.timeout() : Seconds{std::floor(give_up_at_.count())});
    if (!refusal_.empty()) abort.cause += "\n  one was refused: " + refusal_;
    if (denial_.empty()) return abort;
    return {abort.cause + "\n  refused " + denial_, kShareASecret, 2};
  }

  UniqueFd listener_;
  const Credentials& credentials_;
  Roster& roster_;
  Deadline& deadline_;
  SecretFile secret_file_;
  std::vector<Peer> peers_;
  std::list<Visitor> visitors_;
  std::string refusal_;  ///< The last, as is `denial_`.
  std::string denial_;
  std::set<std::string> denied_;  ///< The addresses that have been warned of.
  bool warned_of_open_port_ = false;
  Seconds give_up_at_ = Seconds::max();
  Seconds next_heartbeat_{0};
};

}  // namespace

std::vector<Peer> gather_peers(UniqueFd listener, const Credentials& credentials, Roster& roster,
                               Deadline& deadline) {
  allow_open_files(1000 + 3 * roster.expected());
  return Gathering(std::move(listener), credentials, roster, deadline).run();
}

}  // namespace lockstep
