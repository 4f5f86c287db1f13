#include <fmt/format.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/mount.h>

#include "base/net/channel.h"
#include "base/net/handshake.h"
#include "cluster/link/forked_job.h"
#include "cluster/rendezvous/admission.h"
#include "cluster/rendezvous/rendezvous.h"
#include "support/require.h"

namespace lockstep::testing {
namespace {

int port_of(const UniqueFd& listener) { return local_endpoint(listener.get()).port; }

bool becomes(short event, int fd) {
  pollfd entry{fd, event, 0};
  return ::poll(&entry, 1, 20000) == 1;
}

/// A connection to the job's rank 0, once that has sent its greeting.
UniqueFd visit(const ForkedJob& job) {
  UniqueFd socket;
  EXPECT_TRUE(ForkedJob::eventually([&] {
    socket = start_connecting({kLoopback, candidate_ports(job.options).front()});
    return socket && becomes(POLLIN, socket.get()) && peer_endpoint(socket.get()).port != 0;
  }));
  return socket;
}

/// Starts `rank` twice, so that the refusal of one shows that the other has been admitted.
int start_and_admit(ForkedJob& job, int rank) {
  const int first = job.start(rank);
  const int second = job.start(rank);
  siginfo_t ended{};
  EXPECT_EQ(::waitid(P_ALL, 0, &ended, WEXITED | WNOWAIT), 0);
  const bool first_refused = ended.si_pid == job.pid(first);
  EXPECT_THAT(job.wait(first_refused ? first : second),
              ends_with(2, HasSubstr("two processes claim rank " + std::to_string(rank))));
  return first_refused ? second : first;
}

void say_address(JobLink& link) { say(link.local_address()); }

TEST(Rendezvous, LateRanksJoinAndAllLearnTheSameMembers) {
  ForkedJob job(4);
  job.options.main_address = "ignored.invalid";
  for (const int rank : {3, 1, 0, 2}) {
    job.options.node_hint = rank % 2 == 0 ? "even" : "odd";
    job.start(rank, [](JobLink& link) {
      for (const Member& member : link.members()) {
        say(member.host + " " + std::to_string(member.node) + std::to_string(member.local_rank));
      }
      say(link.members()[link.rank()].pid == ::getpid() ? link.local_address() : "wrong pid");
    });
    std::this_thread::sleep_for(50ms);
  }
  const std::string host = host_name();
  const Outcome expected{
      0, host + " 00\n" + host + " 10\n" + host + " 01\n" + host + " 11\n127.0.0.1\n"};
  for (int process = 0; process < 4; ++process) EXPECT_EQ(job.wait(process), expected);
}

TEST(Rendezvous, EachRankLearnsItsPlaceOnUnevenNodes) {
  ForkedJob job(4);
  for (int rank = 0; rank < 4; ++rank) {
    job.options.node_hint = rank == 1 ? "apart" : "";
    job.start(rank, [](JobLink& link) {
      const Member& self = link.self();
      say(fmt::format("node {} of {}, rank {} of {}{}", self.node, link.node_count(),
                      self.local_rank, link.node_size(),
                      self.pid == ::getpid() ? "" : ", wrong pid"));
    });
  }
  EXPECT_EQ(job.wait(0), (Outcome{0, "node 0 of 2, rank 0 of 3\n"}));
  EXPECT_EQ(job.wait(1), (Outcome{0, "node 1 of 2, rank 0 of 1\n"}));
  EXPECT_EQ(job.wait(2), (Outcome{0, "node 0 of 2, rank 1 of 3\n"}));
  EXPECT_EQ(job.wait(3), (Outcome{0, "node 0 of 2, rank 2 of 3\n"}));
}

/// What rank 1 receives, by the kernel's count. No watchdog is started, so no heartbeat is in it.
int bytes_to_meet(int world_size) {
  ForkedJob job(world_size);
  const auto meet_and_count = [&] {
    const Meeting meeting = meet(job.options);
    tcp_info info{};
    socklen_t size = sizeof info;
    const int status = ::getsockopt(meeting.channels[0].fd(), IPPROTO_TCP, TCP_INFO, &info, &size);
    say(std::to_string(info.tcpi_bytes_received));
    std::_Exit(status);
  };
  for (int rank = 0; rank < world_size; ++rank) {
    job.options.node_hint = std::to_string(rank / 2);
    job.start(rank, {}, meet_and_count);
  }
  const Outcome outcome = job.wait(1);
  EXPECT_EQ(outcome.status, 0) << outcome.output;
  return std::stoi(outcome.output);
}

TEST(Rendezvous, CostsARankNoMoreInALargerJob) {
  constexpr int kSlack = 56;  // Longer numbers, and a word or two from rank 0 while it waits.
  EXPECT_LE(bytes_to_meet(32), bytes_to_meet(4) + kSlack);
}

TEST(Rendezvous, OneNodeListensOnLoopbackAloneAndOnlyUntilAllHaveCome) {
  ForkedJob job(2);
  const int port = candidate_ports(job.options).front();
  job.start(0);
  ASSERT_TRUE(visit(job));
  // A listener on all addresses would stand in the way of this one.
  EXPECT_TRUE(listen_at({"127.0.0.2", port}));
  job.start(1, [&](JobLink&) { say(listen_at({kLoopback, port}) ? "free" : "held"); });
  EXPECT_EQ(job.wait(1), (Outcome{0, "free\n"}));
}

TEST(Rendezvous, TheSameCommandStartsAgainAtOnceOnTheSamePort) {
  ForkedJob job(2);
  job.options.main_port = port_of(listen_at({kLoopback, 0}));
  for (int process = 0; process < 6; process += 2) {
    job.start_all();
    EXPECT_EQ(job.wait(process), kQuietSuccess);
    EXPECT_EQ(job.wait(process + 1), kQuietSuccess);
  }
}

TEST(Rendezvous, PassesOverBusyPortsAndSaysNothingToAStranger) {
  ForkedJob job(2);
  const std::vector<int> ports = candidate_ports(job.options);
  const UniqueFd silent = listen_at({kLoopback, ports[0]});
  const UniqueFd other_job = listen_at({kLoopback, ports[1]});
  const int rank_1 = job.start(1);
  ASSERT_TRUE(becomes(POLLIN, other_job.get()));
  Channel channel(accept_from(other_job.get()));
  channel.send(Message{MessageKind::kGreeting, {"abc", sign("other job", Purpose::kTag, "abc")}});
  ASSERT_TRUE(becomes(POLLIN, channel.fd()));
  EXPECT_FALSE(channel.exchange());
  EXPECT_TRUE(channel.ended());
  EXPECT_EQ(job.wait(job.start(0)), kQuietSuccess);
  EXPECT_EQ(job.wait(rank_1), kQuietSuccess);
}

TEST(Rendezvous, AGivenPortThatIsHeldFailsEveryRank) {
  ForkedJob job(2, 0.5s);
  const UniqueFd stranger = listen_at({kLoopback, 0});
  job.options.main_port = port_of(stranger);
  const std::string port = "port " + std::to_string(port_of(stranger));
  job.start_all();
  EXPECT_THAT(job.wait(0), ends_with(1, HasSubstr("cannot listen on " + port)));
  EXPECT_THAT(job.wait(1), ends_with(1, HasSubstr(port + " of 127.0.0.1 held by something")));
}

TEST(Rendezvous, TwoJobsThatWantTheSamePortStayApart) {
  ForkedJob first(2);
  ForkedJob second(2);
  first.options.main_port = candidate_ports(second.options).front();
  const auto tell = [](const char* job) {
    return [job](JobLink& link) { say(link.broadcast("broadcast()", job)); };
  };
  first.start(0, tell("first"));
  ASSERT_TRUE(visit(first));
  second.start_all(tell("second"));
  EXPECT_EQ(second.wait(1), (Outcome{0, "second\n"}));
  EXPECT_EQ(first.wait(first.start(1, tell(""))), (Outcome{0, "first\n"}));
}

TEST(Rendezvous, StrayConnectionsDoNoHarm) {
  ForkedJob job(2);
  job.start(0);
  std::vector<UniqueFd> silent(300);
  for (UniqueFd& socket : silent) socket = visit(job);
  for (const std::string& bytes :
       {std::string("GET / HTTP/1.1\r\n\r\n"), std::string(5000, '\0'), std::string("\x02"),
        std::string("\x02\xfe\xff\xff\xff\xff\xff\xff\x7f")}) {
    EXPECT_GT(::send(silent.emplace_back(visit(job)).get(), bytes.data(), bytes.size(), 0), 0);
  }
  for (const Message& message : {to_message(Hello{1, 2}), Message{MessageKind::kProofs},
                                 Message{MessageKind::kProofs, {"abc", std::string(32, 'x')}}}) {
    Channel channel(visit(job));
    channel.send(message);
    while (!channel.ended() && becomes(POLLIN, channel.fd())) channel.exchange();
    EXPECT_TRUE(channel.ended());
    EXPECT_TRUE(channel.pop());  // The greeting, and nothing more.
    EXPECT_FALSE(channel.pop());
  }
  EXPECT_EQ(job.wait(job.start(1)), kQuietSuccess);
  EXPECT_EQ(job.wait(0), kQuietSuccess);
}

TEST(Rendezvous, RefusesAMisfitAndWaitsOn) {
  ForkedJob job(2);
  job.options.fingerprint = "seed=1";
  job.start(0);
  EXPECT_THAT(job.wait(job.start(1, {}, [&] { job.options.fingerprint = "seed=2"; })),
              ends_with(2, AllOf(HasSubstr("seed=1"), HasSubstr("seed=2"))));
  EXPECT_THAT(job.wait(job.start(2, {}, [&] { job.options.world_size = 3; })),
              ends_with(2, HasSubstr("world size of 3")));
  EXPECT_EQ(job.wait(job.start(1)), kQuietSuccess);
  EXPECT_THAT(job.wait(0), ends_with(0, HasSubstr("warning: refused a process: rank 1")));
}

TEST(Rendezvous, ATimeOutListsTheRanksThatNeverCame) {
  ForkedJob job(5);
  job.start(2);
  job.options.timeout = 1s;
  job.start(0);
  ForkedJob headless(2, 1s);
  EXPECT_THAT(headless.wait(headless.start(1)),
              ends_with(1, HasSubstr("did not reach rank 0 within 1 s: tried 127.0.0.1 at ports")));
  for (const int process : {0, 1}) {
    EXPECT_THAT(job.wait(process), ends_with(1, HasSubstr("ranks 1, 3-4 of 5 never joined")));
  }
}

TEST(Rendezvous, ARankThatCameAndDiedFailsItAtOnce) {
  ForkedJob job(4, 600s);
  job.start(0);
  const int survivor = start_and_admit(job, 1);
  job.signal(start_and_admit(job, 2), SIGKILL);
  for (const int process : {0, survivor}) {
    EXPECT_THAT(job.wait(process), ends_with(1, HasSubstr(on_this_host(2) + " ended before all")));
  }
}

TEST(Rendezvous, AStopSignalOnOneRankEndsALongWaitOnAll) {
  ForkedJob job(3, 600s);
  job.start(0);
  job.options.stop_signal = [] { return SIGTERM; };
  job.start(1);
  for (const int process : {0, 1}) {
    EXPECT_THAT(job.wait(process), ends_with(143, HasSubstr("rank 1 was stopped by signal 15")));
  }
}

TEST(Rendezvous, WorksOverIpv6) {
  ForkedJob job(2);
  LOCKSTEP_REQUIRE(listen_at({"::1", 0}), "IPv6");
  job.options.single_node = false;
  job.options.main_address = "::1";
  job.start_all();
  EXPECT_EQ(job.wait(0), kQuietSuccess);
  EXPECT_EQ(job.wait(1), kQuietSuccess);
}

TEST(Rendezvous, SharedAddressesCarryThePortOrTheFailure) {
  LOCKSTEP_REQUIRE(has_private_network(), "a network namespace");
  for (const bool held : {false, true}) {
    ForkedJob job(2, 600s);
    const UniqueFd stranger = listen_at({kLoopback, 0});
    if (held) job.options.main_port = port_of(stranger);
    job.options.single_node = false;
    job.options.share_addresses = [&](const std::string& text) {
      const Path file = job.scratch / "shared";
      if (job.options.rank == 0) replace_file(file, text);
      ForkedJob::eventually([&] { return exists(file); });
      return read_file(file, 1000);
    };
    job.start_all(say_address);
    for (const int process : {0, 1}) {
      EXPECT_THAT(job.wait(process),
                  ends_with(held, HasSubstr(held ? "cannot listen on port" : "127.0.0.1")));
    }
  }
}

bool run_ip(const std::string& commands) {
  const std::string line = "printf '" + commands + "' | PATH=$PATH:/usr/sbin:/sbin ip -batch -";
  return std::system(line.c_str()) == 0;  // NOLINT(bugprone-command-processor)
}

TEST(Rendezvous, TwoHostsMeetDespiteAUselessNameAndTwinBridges) {
  const std::string bridge =
      "link add docker0 type bridge\naddr add 172.17.0.1/16 dev docker0\nlink set docker0 up\n";
  LOCKSTEP_REQUIRE(has_private_network() && run_ip(bridge), "network namespaces and ip");
  int subnet = 0;
  for (const char* main : {"nowhere.invalid", "head", "172.17.0.1", ""}) {
    const std::string net = "10.9." + std::to_string(++subnet) + ".";
    const std::string near = "near" + std::to_string(subnet);
    ForkedJob job(3);
    job.options.single_node = false;
    if (*main != '\0') job.options.main_address = main;
    job.options.address_directory = job.scratch / "run";
    const Path hosts = job.scratch.write("hosts", "127.0.1.1 head\n");
    const auto use_hosts = [&] {
      if (::unshare(CLONE_NEWNS) != 0 ||
          ::mount(hosts.c_str(), "/etc/hosts", nullptr, MS_BIND, nullptr) != 0) {
        say("cannot replace /etc/hosts");
      }
    };
    const int remote = job.start(2, say_address, [&] {
      use_hosts();
      if (::unshare(CLONE_NEWNET) == 0 &&
          run_ip(bridge + "link set lo up\nlink add far type veth peer name " + near + " netns " +
                 std::to_string(::getppid()) + "\naddr add " + net +
                 "2/24 dev far\nlink set far up\n")) {
        say("plugged in");
      }
    });
    job.await_output(remote, "plugged in");
    ASSERT_TRUE(run_ip("addr add " + net + "1/24 dev " + near + "\nlink set " + near + " up\n"));
    const int main_rank = job.start(0, say_address);
    EXPECT_EQ(job.wait(job.start(1, say_address, use_hosts)), (Outcome{0, net + "1\n"})) << main;
    EXPECT_EQ(job.wait(main_rank), (Outcome{0, net + "1\n"})) << main;
    EXPECT_EQ(job.wait(remote), (Outcome{0, "plugged in\n" + net + "2\n"})) << main;
    EXPECT_FALSE(exists(job.options.address_directory));
  }
  // An address that works needs no directory.
  ForkedJob job(2);
  job.options.single_node = false;
  job.options.main_address = "172.17.0.1";
  job.options.address_directory = job.scratch.write("a file", "") / "run";
  job.start_all(say_address);
  for (const int process : {0, 1}) EXPECT_EQ(job.wait(process), (Outcome{0, "127.0.0.1\n"}));
  EXPECT_TRUE(run_ip("link delete docker0\n"));
}

}  // namespace
}  // namespace lockstep::testing
