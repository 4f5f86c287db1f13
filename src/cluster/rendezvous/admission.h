#pragma once
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cluster/link/protocol.h"

/// Who may join a job, and where it meets. All pure functions.
///
/// The handshake, in which the token itself never travels:
///   rank 0 -> kGreeting:  challenge A, sign(kTag, A)   so that nothing is said to another job
///   rank r -> kRankProof: challenge B, sign(kRank, A + B)
///   rank 0 -> kMainProof: sign(kMain, A + B)
///   rank r -> kHello
namespace lockstep::watch {

enum class Purpose : char { kTag = 't', kRank = 'r', kMain = 'm', kFileName = 'f', kPorts = 'p' };

/// HMAC-SHA-256, as 32 bytes.
[[nodiscard]] std::string sign(const std::string& token, Purpose purpose, std::string_view text);
[[nodiscard]] bool is_signed(const std::string& token, Purpose purpose, std::string_view text,
                             std::string_view signature);

/// The ports that rank 0 tries, in order.
[[nodiscard]] std::vector<int> candidate_ports(const LinkOptions& options);
/// The address to use if the job keeps to loopback.
[[nodiscard]] std::optional<std::string> loopback_address(const LinkOptions& options);

/// Why a rendezvous ends without a job, for one rank or for all.
struct Abort {
  std::string cause;
  std::string remedy;
  int exit_status = 1;  ///< 2 for bad usage, 128 + N for signal N.
};

/// Why `newcomer` cannot join `arrived`, which has a place for every rank and holds rank 0.
[[nodiscard]] std::optional<Abort> refusal(const std::vector<std::optional<Hello>>& arrived,
                                           const Hello& newcomer);

/// Groups ranks, given in rank order, into nodes.
[[nodiscard]] std::vector<Member> assign_nodes(const std::vector<Hello>& ranks);

}  // namespace lockstep::watch
