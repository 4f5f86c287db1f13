#include "cluster/rendezvous/admission.h"

#include <fmt/format.h>
#include <lockstep/error.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/net/sockets.h"
#include "base/text.h"

namespace lockstep::watch {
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

std::string sign(const std::string& token, Purpose purpose, std::string_view text) {
  // The 2 is the protocol's version: builds that could not understand each other are strangers.
  const std::string input = fmt::format("lockstep 2 {} {}", static_cast<char>(purpose), text);
  std::array<unsigned char, 32> digest{};
  if (HMAC(EVP_sha256(), token.data(), static_cast<int>(token.size()),
           reinterpret_cast<const unsigned char*>(input.data()), input.size(), digest.data(),
           nullptr) == nullptr) {
    throw Error("OpenSSL cannot compute HMAC-SHA-256", "check this host's OpenSSL configuration");
  }
  return {digest.begin(), digest.end()};
}

bool is_signed(const std::string& token, Purpose purpose, std::string_view text,
               std::string_view signature) {
  const std::string expected = sign(token, purpose, text);
  return signature.size() == expected.size() &&
         CRYPTO_memcmp(signature.data(), expected.data(), expected.size()) == 0;
}

std::vector<int> candidate_ports(const LinkOptions& options) {
  if (options.main_port) return {*options.main_port};
  // Below the ports that Linux gives to outgoing connections, and spread out, since services
  // tend to take neighbouring ones.
  constexpr int kFirst = 15000;
  constexpr int kRange = 15000;
  constexpr int kCount = 8;
  int offset = 0;
  for (const char byte : sign(options.token, Purpose::kPorts, "")) {
    offset = (offset * 256 + static_cast<unsigned char>(byte)) % kRange;
  }
  std::vector<int> ports(kCount);
  for (int i = 0; i < kCount; ++i) ports[i] = kFirst + (offset + i * (kRange / kCount)) % kRange;
  return ports;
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

}  // namespace lockstep::watch
