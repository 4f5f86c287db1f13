#pragma once
#include <optional>
#include <string>
#include <vector>

#include "base/os/running_clock.h"
#include "cluster/supervisor/attempt.h"
#include "cluster/torchrun/node_meeting.h"
#include "cluster/torchrun/run_plan.h"

namespace lockstep {

/// The `lockstep run` of every node of one job, which may be just this one. Each holds a channel to
/// node 0, which hands out places, passes news on, and picks the outcome.
class NodeGroup final : public OtherNodes {
 public:
  explicit NodeGroup(const RunPlan& plan);
  NodeGroup(const NodeGroup&) = delete;
  NodeGroup& operator=(const NodeGroup&) = delete;
  ~NodeGroup() override;

  /// This node's place in the next attempt. The first call waits for all nodes, and throws as
  /// meet_nodes does.
  [[nodiscard]] NodePlace begin_attempt(SignalInbox& signals);

  News exchange(const News& here) override;
  Outcome agree(const Outcome& here, SignalInbox& signals) override;

 private:
  struct Peer {
    PeerNode node;
    Seconds last_heard{};
    std::optional<Outcome> outcome{};
    bool lost = false;
  };

  NodePlace hand_out_places();
  [[nodiscard]] int choose_master_port() const;
  void serve_peers();
  void handle(Peer& peer, const Message& message);
  void lose(Peer& peer, const std::string& how);
  void spread(const News& news, int from_node);
  void wait_for_peers(int also_fd) const;
  void wait(SignalInbox& signals);
  void send_to_all(const Message& message);
  [[nodiscard]] Outcome pick_outcome(const Outcome& here) const;

  const RunPlan& plan_;
  std::string run_id_;
  std::string job_token_;
  bool met_ = false;
  bool is_hub_ = true;
  std::vector<Peer> peers_;
  RunningClock clock_;
  Seconds last_beat_{};

  int attempt_ = 0;
  News news_;
  int first_to_fail_ = 0;  ///< A node's rank on node 0; elsewhere, 0 or kHere.
  std::optional<NodePlace> place_;
  std::optional<Outcome> agreed_;
};

}  // namespace lockstep
