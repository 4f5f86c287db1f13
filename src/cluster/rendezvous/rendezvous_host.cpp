// Rank 0's side of the rendezvous.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lockstep/error.h>

#include <cerrno>
#include <list>
#include <map>

#include "base/console.h"
#include "base/hash.h"
#include "base/os/environment.h"
#include "base/text.h"
#include "cluster/rendezvous/address_book.h"
#include "cluster/rendezvous/rendezvous.h"

namespace lockstep::watch {
namespace {

UniqueFd open_listener(const LinkOptions& options) {
  const std::vector<int> ports = candidate_ports(options);
  const std::string address = loopback_address(options).value_or("");
  int error = 0;
  for (const int port : ports) {
    if (UniqueFd listener = listen_at({address, port})) return listener;
    error = errno;
  }
  const std::string cause =
      fmt::format("rank 0 on host {} cannot listen on {} {}: {}", host_name(),
                  ports.size() == 1 ? "port" : "any of the ports", fmt::join(ports, ", "),
                  std::generic_category().message(error));
  AddressNotice::share_failure(options, cause);
  throw Error(cause, options.main_port
                         ? "set MASTER_PORT to a free port, or unset it to have one chosen"
                         : "set MASTER_PORT to a free port");
}

/// Whether both ends of a connection share a network stack.
bool is_local(const Channel& channel) {
  const std::string peer = peer_endpoint(channel.fd()).address;
  return is_loopback(peer) || peer == local_endpoint(channel.fd()).address;
}

class Host {
 public:
  Host(const LinkOptions& options, const Hello& self)
      : options_(options),
        listener_(open_listener(options)),
        notice_(options, local_endpoint(listener_.get()).port),
        patience_(options),
        arrived_(options.world_size),
        channels_(options.world_size),
        absent_(options.world_size - 1) {
    arrived_[0] = self;
  }

  Meeting run() {
    while (absent_ > 0) {
      if (const auto stop = patience_.stop_request()) give_up(*stop);
      if (patience_.timed_out()) give_up(time_out());
      if (patience_.time_to_speak()) {
        console::warn(fmt::format("waiting for {} of {} to join rank 0 at {}", absent_ranks(),
                                  options_.world_size, where()));
      }
      serve_sockets();
      reassure_ranks();
    }
    return welcome_all();
  }

 private:
  /// A connection that is not yet a rank's.
  struct Visitor {
    Channel channel;
    std::string challenge;
    bool proven = false;
  };

  void serve_sockets() {
    std::vector<pollfd> sockets;
    for (const Channel& channel : channels_) sockets.push_back(channel.interest());
    for (const Visitor& visitor : visitors_) sockets.push_back(visitor.channel.interest());
    sockets.push_back({listener_.get(), POLLIN, 0});
    patience_.wait(sockets, Seconds{0.1});

    auto socket = sockets.begin();
    for (int rank = 0; rank < options_.world_size; ++rank) {
      if ((socket++)->revents != 0) serve_rank(rank);
    }
    for (auto visitor = visitors_.begin(); visitor != visitors_.end();) {
      const bool stays = (socket++)->revents == 0 || serve_visitor(*visitor);
      visitor = stays ? std::next(visitor) : visitors_.erase(visitor);
    }
    if (socket->revents != 0) greet_visitors();
  }

  void greet_visitors() {
    // Few at a time, so that a flood cannot push out a rank that is about to answer.
    for (int count = 0; count < 16; ++count) {
      UniqueFd socket = accept_from(listener_.get());
      if (!socket) {
        if (errno == EMFILE || errno == ENFILE) make_room();
        return;
      }
      if (visitors_.size() >= 256 + 2 * channels_.size()) make_room();
      Visitor& visitor =
          visitors_.emplace_back(Visitor{Channel(std::move(socket)), random_hex(16)});
      visitor.channel.send(
          Message{Kind::kGreeting,
                  {visitor.challenge, sign(options_.token, Purpose::kTag, visitor.challenge)}});
    }
  }

  void make_room() {
    if (visitors_.empty()) {
      give_up({fmt::format("rank 0 has too many open files to accept {}", absent_ranks()),
               "raise the limit of open files (ulimit -n) above the number of ranks"});
    }
    const auto oldest = std::ranges::find(visitors_, false, &Visitor::proven);
    if (oldest != visitors_.end()) visitors_.erase(oldest);
  }

  /// Returns whether it is still a visitor.
  bool serve_visitor(Visitor& visitor) {
    visitor.channel.exchange();
    try {
      while (const auto message = visitor.channel.pop()) {
        if (visitor.proven) {
          if (message->kind == Kind::kHello) admit(visitor.channel, read_hello(*message));
          return false;
        }
        const std::string challenges = visitor.challenge + message->text(0);
        if (message->kind != Kind::kRankProof ||
            !is_signed(options_.token, Purpose::kRank, challenges, message->text(1))) {
          return false;
        }
        visitor.proven = true;
        visitor.channel.trust();
        visitor.channel.send(
            Message{Kind::kMainProof, {sign(options_.token, Purpose::kMain, challenges)}});
      }
    } catch (const ProtocolError&) {
      return false;
    }
    return !visitor.channel.ended();
  }

  void admit(Channel& channel, const Hello& hello) {
    if (const auto refused = refusal(arrived_, hello)) {
      last_refusal_ = refused->cause;
      console::warn("refused a process: " + refused->cause);
      channel.send(to_message(*refused));
      return;
    }
    arrived_[hello.rank] = hello;
    channels_[hello.rank] = std::move(channel);
    --absent_;
    serve_rank(hello.rank);
  }

  void serve_rank(int rank) {
    Channel& channel = channels_[rank];
    channel.exchange();
    while (const auto message = channel.pop()) {
      if (message->kind == Kind::kAbort) give_up(read_abort(*message));
    }
    if (!channel.ended()) return;
    give_up({fmt::format("rank {} on host {} ended before all ranks had arrived", rank,
                         arrived_[rank].value_or(Hello{}).host),
             "see that rank's output for the reason"});
  }

  void reassure_ranks() {
    if (patience_.waited() < next_reassurance_) return;
    next_reassurance_ = patience_.waited() + silence_limit(options_.timeout) / 8;
    send_to_ranks({Kind::kWaiting});
  }

  void send_to_ranks(Message message) {
    const SharedMessage shared = share(std::move(message));
    for (Channel& channel : channels_) channel.send(shared);
  }

  [[noreturn]] void give_up(const Abort& abort) {
    send_to_ranks(to_message(abort));
    throw_abort(abort);
  }

  [[nodiscard]] Abort time_out() const {
    return {fmt::format("{} of {} never joined rank 0 at {} within {:g} s{}", absent_ranks(),
                        options_.world_size, where(), options_.timeout.count(),
                        last_refusal_.empty() ? "" : "\n  one was refused: " + last_refusal_),
            "check that every rank was started and can reach that port; if ranks are only slow to "
            "start, raise --timeout"};
  }

  [[nodiscard]] std::string absent_ranks() const {
    std::vector<int> ranks;
    for (int rank = 0; rank < options_.world_size; ++rank) {
      if (!arrived_[rank]) ranks.push_back(rank);
    }
    return describe_ranks(ranks);
  }

  [[nodiscard]] std::string where() const {
    return fmt::format("{} port {}", loopback_address(options_).value_or(host_name()),
                       local_endpoint(listener_.get()).port);
  }

  Meeting welcome_all() {
    listener_.reset();
    std::vector<Hello> hellos;
    for (const auto& hello : arrived_) hellos.push_back(hello.value_or(Hello{}));
    std::vector<Member> members = assign_nodes(hellos);
    std::map<int, int> ranks_on;
    for (const Member& member : members) ++ranks_on[member.node];
    const auto nodes = static_cast<int>(ranks_on.size());

    // Ranks on this host may have come in by loopback or a bridge, which no other host can use.
    const auto remote = std::find_if_not(channels_.begin() + 1, channels_.end(), is_local);
    std::string address =
        remote == channels_.end() ? kLoopback : local_endpoint(remote->fd()).address;
    for (int rank = 1; rank < options_.world_size; ++rank) {
      Channel& channel = channels_[rank];
      channel.send(
          to_message(Welcome{members[0], members[rank], nodes, ranks_on[members[rank].node],
                             is_local(channel) ? address : ""}));
    }
    return {std::move(members), std::move(address), std::move(channels_), nodes, ranks_on[0]};
  }

  const LinkOptions& options_;
  UniqueFd listener_;
  AddressNotice notice_;
  Patience patience_;
  std::vector<std::optional<Hello>> arrived_;
  std::vector<Channel> channels_;
  int absent_;
  std::list<Visitor> visitors_;
  std::string last_refusal_;
  Seconds next_reassurance_{0};
};

}  // namespace

Meeting host_meeting(const LinkOptions& options, const Hello& self) {
  allow_open_files(1000 + 3 * static_cast<std::size_t>(options.world_size));
  return Host(options, self).run();
}

}  // namespace lockstep::watch
