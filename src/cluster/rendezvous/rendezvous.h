#pragma once
#include <string>
#include <vector>

#include "base/net/channel.h"
#include "cluster/rendezvous/admission.h"

namespace lockstep {

/// What a rank has once all have met.
struct Meeting {
  /// Rank 0 knows all ranks; the others know rank 0 and, last, themselves.
  std::vector<Member> members;
  std::string local_address;
  /// By the peer's rank. Rank 0 has a place for every rank; the others have one, for rank 0.
  std::vector<Channel> channels;
  int node_count = 1;
  int node_size = 1;
};

/// Returns when all ranks have arrived. Throws UsageError, Error or Stopped if they cannot.
[[nodiscard]] Meeting meet(const LinkOptions& options);

}  // namespace lockstep
