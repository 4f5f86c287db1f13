#pragma once
#include <string>
#include <vector>

#include "cluster/supervisor/signal_inbox.h"
#include "cluster/torchrun/meeting_plan.h"
#include "cluster/torchrun/node_line.h"

namespace lockstep {

struct PeerNode {
  NodeLine line;
  int node_rank = 0;
  std::string host;
  int ranks = 0;  ///< Known to node 0 alone.
};

struct Meeting {
  bool is_hub = true;           ///< This is node 0.
  std::vector<PeerNode> peers;  ///< On node 0, all the others in order; elsewhere, node 0.
};

/// Returns when all nodes have arrived, with the meeting's port free again for rank 0 to take.
/// Throws UsageError if they disagree about the job, Error at the time-out, and Stopped on a
/// signal.
[[nodiscard]] Meeting meet_nodes(const MeetingPlan& plan, int ranks, int max_restarts,
                                 SignalInbox& signals);

}  // namespace lockstep
