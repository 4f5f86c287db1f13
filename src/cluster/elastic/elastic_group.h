#pragma once
#include "base/os/running_clock.h"
#include "cluster/elastic/board.h"
#include "cluster/supervisor/supervisor.h"

namespace lockstep {

struct ElasticPlan {
  Path directory;  ///< That all nodes see.
  std::string job;
  int min_nodes = 1;
  int most_members = 1;  ///< Supervisors, of which a node may have several.
  int most_repeats = 2;
  int order = 0;
  std::string node;
  int ranks = 1;
  bool is_on_loopback = false;
  /// The first start needs one such member, so nodes that see other directories cannot all begin.
  bool may_found = true;
  bool output_merged = false;
  /// How long a first start with enough nodes waits for the rest. Unset: it needs all.
  std::optional<Seconds> last_call{};
  Seconds join_timeout{600};
  Seconds ranks_end_within{45};
};

/// This supervisor's part in one generation.
struct ElasticPlace {
  const Generation& generation;
  int first_rank = 0;
  int world_size = 0;
  int first_local_rank = 0;
  int local_world_size = 0;
  int node_rank = 0;
  int nodes = 0;
  Environment variables{};  ///< For all of its ranks.
};

/// The supervisors of a job that goes on with the nodes that it has. Whenever the ranks end before
/// their work does, those that can reach each other start new ones.
class ElasticGroup final : public OtherNodes {
 public:
  explicit ElasticGroup(ElasticPlan plan);

  /// The first call waits for a place. Throws Error if there is none in time, and Stopped.
  [[nodiscard]] ElasticPlace begin_attempt(SignalInbox& signals);
  News exchange(const News& here) override;
  Outcome agree(const Outcome& here, SignalInbox& signals) override;
  /// Last of all. If the job is over, one supervisor tells its batch script so.
  void close(int status);

 private:
  struct Wait;
  [[nodiscard]] bool is_member() const { return latest_.find(self_.id) != nullptr; }
  void stay_alive();
  void look_for_arrivals();
  /// Returns when this supervisor is a member of a new generation, or the job has ended.
  void await_place(SignalInbox& signals);
  void adopt(Generation generation);
  [[nodiscard]] bool waits_for_ranks(const std::vector<Applicant>& living, Wait& wait);
  void try_to_start(const std::vector<Applicant>& ready, Wait& wait);
  [[nodiscard]] std::string describe_present(const std::vector<Applicant>& ready) const;
  [[noreturn]] void give_up(const std::vector<Applicant>& ready);
  [[nodiscard]] Outcome end_job(const Outcome& here);
  [[nodiscard]] Outcome outcome_of_latest() const;

  ElasticPlan plan_;
  UniqueFd listener_;
  Applicant self_;
  Board board_;
  Generation latest_;
  std::vector<Applicant> last_members_;  // Of the last generation that this one was in.
  enum class End : std::uint8_t { kNone, kOver, kTooFew } end_ = End::kNone;
  SignalInbox* signals_ = nullptr;
  News news_;
  Seconds posted_at_{0};
  Seconds looked_at_{0};
};

/// As `supervise`, for the ranks that `commands` gives in each generation.
[[nodiscard]] int supervise_elastically(
    ElasticPlan plan, SupervisorOptions options,
    const std::function<std::vector<RankCommand>(const ElasticPlace&)>& commands);

}  // namespace lockstep
