#include "cluster/rendezvous/admission.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/net/handshake.h"
#include "base/net/sockets.h"
#include "base/text.h"

namespace lockstep {
namespace {

constexpr int kBadUsage = 2;

std::optional<std::pair<std::string, std::string>> first_difference(const std::string& left,
                                                                    const std::string& right) {
  std::vector<std::string> left_lines = split(trim(left), '\n');
  std::vector<std::string> right_lines = split(trim(right), '\n');
  const std::size_t count = std::max(left_lines.size(), right_lines.size());
  left_lines.resize(count, "no such setting");
  right_lines.resize(count, "no such setting");
  const auto [in_left, in_right] = std::ranges::mismatch(left_lines, right_lines);
  if (in_left == left_lines.end()) return std::nullopt;
  return std::pair(*in_left, *in_right);
}

}  // namespace

std::vector<int> candidate_ports(const LinkOptions& options) {
  return options.main_port ? std::vector{*options.main_port}
                           : ports_of_job(options.credentials.job);
}

std::optional<std::string> loopback_address(const LinkOptions& options) {
  const std::string main = options.main_address.value_or("");
  if (options.single_node || to_lower(main) == "localhost") return kLoopback;
  auto address = numeric_address(main);
  return address && is_loopback(*address) ? address : std::nullopt;
}

std::optional<Abort> refusal(const std::vector<std::optional<Hello>>& arrived,
                             const Hello& newcomer) {
  const Hello main = arrived.front().value_or(Hello{});
  const std::string who = fmt::format("rank {} on host {}", newcomer.rank, newcomer.host);
  if (newcomer.world_size != main.world_size || newcomer.rank < 0 ||
      newcomer.rank >= main.world_size) {
    return Abort{fmt::format("{} has a world size of {}, but rank 0 on host {} has {}", who,
                             newcomer.world_size, main.host, main.world_size),
                 "start every rank with the same number of nodes and of ranks", kBadUsage};
  }
  if (const auto& holder = arrived[newcomer.rank]) {
    return Abort{fmt::format("two processes claim rank {}: pid {} on host {} and pid {} on host {}",
                             newcomer.rank, holder->pid, holder->host, newcomer.pid, newcomer.host),
                 "give each process its own RANK, or each node its own NODE_RANK", kBadUsage};
  }
  if (const auto lines = first_difference(newcomer.fingerprint, main.fingerprint)) {
    return Abort{fmt::format("{} has {}, but rank 0 on host {} has {}", who, lines->first,
                             main.host, lines->second),
                 "start every rank with the same program and the same options", kBadUsage};
  }
  return std::nullopt;
}

std::vector<Member> assign_nodes(const std::vector<Hello>& ranks) {
  struct Node {
    int number = 0;
    int size = 0;
  };
  std::map<std::string, Node> nodes;
  std::vector<Member> members;
  for (const Hello& hello : ranks) {
    const Node next{static_cast<int>(nodes.size())};
    Node& node = nodes.try_emplace(hello.node_key, next).first->second;
    members.push_back({hello.host, hello.pid, node.number, node.size++});
  }
  return members;
}

}  // namespace lockstep
