#include "cluster/rendezvous/rendezvous.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lockstep/error.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <map>

#include "base/console.h"
#include "base/net/dialer.h"
#include "base/net/gather.h"
#include "base/net/sockets.h"
#include "base/os/environment.h"
#include "base/text.h"
#include "cluster/rendezvous/address_book.h"

namespace lockstep {
namespace {

/// Host names repeat across machines and containers; the boot id and pid namespace do not.
std::string node_key(const std::string& hint) {
  std::string boot_id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot_id;
  std::error_code ignored;
  const Path pid_namespace = std::filesystem::read_symlink("/proc/self/ns/pid", ignored);
  return fmt::format("{}\n{}\n{}\n{}", host_name(), boot_id, pid_namespace.string(), hint);
}

/// A quick rendezvous is not interrupted, so that the ranks can stop together and save.
std::optional<Abort> stop_request(const LinkOptions& options, Seconds waited) {
  const int signal = options.stop_signal && waited > Seconds{2} ? options.stop_signal() : 0;
  if (signal == 0) return std::nullopt;
  return Abort{fmt::format("rank {} was stopped by signal {} ({}) before all ranks had arrived",
                           options.rank, signal, ::strsignal(signal)),
               "", 128 + signal};
}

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

class RankRoster final : public Roster {
 public:
  RankRoster(const Hello& self, std::string where)
      : arrived_(self.world_size), where_(std::move(where)) {
    arrived_[0] = self;
  }

  std::optional<Refusal> admit(const Message& message) override {
    const Hello hello = read_hello(message);
    if (auto refused = refusal(arrived_, hello)) return Refusal{std::move(*refused)};
    arrived_[hello.rank] = hello;
    return std::nullopt;
  }

  std::optional<Abort> leave(const Message& message, const std::optional<Abort>& reason) override {
    const Hello hello = read_hello(message);
    return reason.value_or(
        Abort{fmt::format("rank {} on host {} ended before all ranks had arrived", hello.rank,
                          hello.host),
              "see that rank's output for the reason"});
  }

  [[nodiscard]] std::size_t expected() const override { return arrived_.size() - 1; }

  [[nodiscard]] std::string absent() const override {
    return fmt::format("{} to join rank 0 at {}", absent_ranks(), where_);
  }

  [[nodiscard]] Abort time_out(Seconds waited) const override {
    return {fmt::format("{} never joined rank 0 at {} within {:g} s", absent_ranks(), where_,
                        waited.count()),
            "check that every rank was started and can reach that port; if ranks are only slow to "
            "start, raise --timeout"};
  }

 private:
  [[nodiscard]] std::string absent_ranks() const {
    std::vector<int> ranks;
    for (int rank = 0; rank < std::ssize(arrived_); ++rank) {
      if (!arrived_[rank]) ranks.push_back(rank);
    }
    return fmt::format("{} of {}", describe_ranks(ranks), arrived_.size());
  }

  std::vector<std::optional<Hello>> arrived_;
  std::string where_;
};

Meeting welcome_ranks(const Hello& self, std::vector<Peer> peers) {
  std::vector<Hello> hellos(self.world_size, self);
  std::vector<Channel> channels(self.world_size);
  for (Peer& peer : peers) {
    const Hello hello = read_hello(peer.hello);
    hellos[hello.rank] = hello;
    channels[hello.rank] = std::move(peer.channel);
  }
  std::vector<Member> members = assign_nodes(hellos);
  std::map<int, int> ranks_on;
  for (const Member& member : members) ++ranks_on[member.node];
  const auto nodes = static_cast<int>(ranks_on.size());

  // Ranks on this host may have come in by loopback or a bridge, which no other host can use.
  const auto is_remote = [](const Channel& channel) { return !is_local(channel.fd()); };
  const auto remote = std::find_if(channels.begin() + 1, channels.end(), is_remote);
  std::string address = remote == channels.end() ? kLoopback : local_endpoint(remote->fd()).address;
  for (int rank = 1; rank < self.world_size; ++rank) {
    channels[rank].send(
        to_message(Welcome{members[0], members[rank], nodes, ranks_on[members[rank].node],
                           is_remote(channels[rank]) ? "" : address}));
  }
  return {std::move(members), std::move(address), std::move(channels), nodes, ranks_on[0]};
}

Meeting host_meeting(const LinkOptions& options, const Hello& self, Deadline& deadline) {
  UniqueFd listener = open_listener(options);
  const int port = local_endpoint(listener.get()).port;
  const AddressNotice notice(options, port);
  RankRoster roster(
      self, fmt::format("{} port {}", loopback_address(options).value_or(host_name()), port));
  return welcome_ranks(self,
                       gather_peers(std::move(listener), options.credentials, roster, deadline));
}

/// If the one port that rank 0 may use was taken, rank 0 has failed, and could tell nobody.
void check_for_stranger(const Hello& self, const Dialer& dialer, const AddressBook& book,
                        const Deadline& deadline) {
  constexpr Seconds kGrace{20};  // The stranger may be this job's last start, on its way out.
  for (const Probe& probe : dialer.probes()) {
    const auto since = probe.stranger_since();
    if (!since || !book.is_main_address(probe.endpoint().address)) continue;
    if (deadline.waited() - *since < kGrace && !deadline.timed_out()) continue;
    throw Error(
        fmt::format("rank {} on host {} found port {} of {} held by something that is not rank 0 "
                    "of this job",
                    self.rank, self.host, probe.endpoint().port, probe.endpoint().address),
        "set MASTER_PORT to a free port, or unset it to have one chosen");
  }
}

Channel find_main_rank(const LinkOptions& options, const Hello& self, Deadline& deadline) {
  AddressBook book(options);
  Dialer dialer(options.credentials, deadline);
  while (true) {
    if (auto channel = dialer.dial(book.endpoints(deadline.waited()))) return std::move(*channel);
    if (options.main_port) check_for_stranger(self, dialer, book, deadline);
    if (deadline.timed_out()) {
      throw Error(fmt::format("rank {} on host {} did not reach rank 0 within {:g} s: {}",
                              self.rank, self.host, options.timeout.count(), book.describe()),
                  "check that rank 0 was started, and set MASTER_ADDR to an address at which this "
                  "host reaches it; if it is only slow to start, raise --timeout");
    }
    if (deadline.time_to_remind()) {
      console::warn(fmt::format("rank {} on host {} is waiting for rank 0: {}", self.rank,
                                self.host, book.describe()));
    }
  }
}

Meeting join_meeting(const LinkOptions& options, const Hello& self, Deadline& deadline) {
  Channel channel = find_main_rank(options, self, deadline);
  const std::string main = peer_endpoint(channel.fd()).address;
  const auto message = await_welcome(channel, to_message(self), deadline);
  if (!message) {
    throw Error(fmt::format("rank 0 at {} {} before all ranks had arrived", main,
                            channel.ended() ? "ended" : "stopped answering"),
                "see the output of rank 0 for the reason");
  }
  const Welcome welcome = read_welcome(*message);
  Meeting meeting{.members = {welcome.main, welcome.self},
                  .local_address = welcome.local_address,
                  .node_count = welcome.node_count,
                  .node_size = welcome.node_size};
  if (meeting.local_address.empty()) meeting.local_address = local_endpoint(channel.fd()).address;
  meeting.channels.push_back(std::move(channel));
  return meeting;
}

}  // namespace

Meeting meet(const LinkOptions& options) {
  if (options.rank < 0 || options.rank >= options.world_size) {
    throw UsageError(
        fmt::format("there is no rank {} in a world of {}", options.rank, options.world_size),
        "number the ranks from 0 to the world size less one");
  }
  if (const int port = options.main_port.value_or(1); port < 1 || port > 65535) {
    throw UsageError(fmt::format("the main port is {}", port),
                     "give a port from 1 to 65535, or none to have one chosen");
  }
  const Hello self{options.rank, options.world_size,          host_name(),
                   ::getpid(),   node_key(options.node_hint), options.fingerprint};
  if (options.world_size == 1) return {assign_nodes({self}), kLoopback, std::vector<Channel>(1)};
  Deadline deadline(options.timeout, silence_limit(options.timeout),
                    [&](Seconds waited) { return stop_request(options, waited); });
  return (options.rank == 0 ? host_meeting : join_meeting)(options, self, deadline);
}

}  // namespace lockstep
