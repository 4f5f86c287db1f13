#pragma once
#include <optional>
#include <string>
#include <vector>

#include "base/net/deadline.h"
#include "cluster/link/protocol.h"

/// Who may join a job, and where it meets. All pure functions.
namespace lockstep {

/// The ports that rank 0 tries, in order.
[[nodiscard]] std::vector<int> candidate_ports(const LinkOptions& options);
/// The address to use if the job keeps to loopback.
[[nodiscard]] std::optional<std::string> loopback_address(const LinkOptions& options);

/// Why `newcomer` cannot join `arrived`, which has a place for every rank and holds rank 0.
[[nodiscard]] std::optional<Abort> refusal(const std::vector<std::optional<Hello>>& arrived,
                                           const Hello& newcomer);

/// Groups ranks, given in rank order, into nodes.
[[nodiscard]] std::vector<Member> assign_nodes(const std::vector<Hello>& ranks);

}  // namespace lockstep
