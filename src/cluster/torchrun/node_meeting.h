#pragma once
#include <string>
#include <vector>

#include "base/net/channel.h"
#include "cluster/supervisor/signal_inbox.h"
#include "cluster/torchrun/run_plan.h"

namespace lockstep {

struct PeerNode {
  Channel channel;
  int node_rank = 0;
  std::string host;
  int ranks = 0;  ///< Known to node 0 alone.
};

struct NodeMeeting {
  bool is_hub = true;           ///< This is node 0.
  std::vector<PeerNode> peers;  ///< On node 0, all the others in order; elsewhere, node 0.
};

/// Returns when all nodes have arrived, with the meeting's port free again for rank 0 to take.
/// Throws UsageError if they disagree about the job or share no secret, Error at the time-out, and
/// Stopped on a signal.
[[nodiscard]] NodeMeeting meet_nodes(const RunPlan& run, SignalInbox& signals);

}  // namespace lockstep
