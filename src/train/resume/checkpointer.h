#pragma once
#include <memory>
#include <optional>

#include "train/phase_tracker.h"
#include "train/rank.h"
#include "train/resume/snapshot.h"

namespace lockstep {

class Model;

/// Empty where there is none.
struct CheckpointPaths {
  Path best;
  Path last;
};

/// Moves snapshots between the ranks and the run's checkpoints, which rank 0 alone need see.
class Checkpointer {
 public:
  Checkpointer(const Rank& rank, const Model& model, PhaseTracker& phases, RunDirectory& run,
               const Retention& retention);

  /// Collective. The checkpoint that a fit starts from, if any: the run's newest, or `ckpt_path` if
  /// the run has not started from that before.
  [[nodiscard]] std::optional<Snapshot> find_start(const Path& ckpt_path);
  /// Collective. A directory, "best" or "last", without the optimizer.
  [[nodiscard]] Snapshot read_for_evaluation(const Path& ckpt_path);

  /// For a resume, whose metric or direction may be new: points `best` at what is best now.
  void rank_again();

  // On rank 0, these copy the snapshot and write it: in the background, or else at once.
  void save(const Snapshot& snapshot, std::optional<double> score, bool for_requeue,
            bool is_interim);
  void save_as(const Snapshot& snapshot, const Path& directory);
  /// Returns when no save is under way, so that two snapshots never need memory at once.
  void finish_writing();
  /// As in CheckpointStore.
  [[nodiscard]] double background_seconds() const {
    return store_ ? store_->background_seconds() : 0;
  }
  /// Throws if a save has failed. Takes nanoseconds.
  void check();
  /// Collective. Returns when the last save is durable.
  [[nodiscard]] CheckpointPaths wait();

 private:
  [[nodiscard]] std::optional<Snapshot> share(Start start);
  [[nodiscard]] Checkpoint stage(const Snapshot& snapshot);

  const Rank& rank_;
  const Model& model_;
  PhaseTracker& phases_;
  RunDirectory& run_;
  std::string monitor_;
  std::function<void()> on_progress_;
  at::Tensor staging_;  // Kept, since the first touch of a page costs more than copying it.
  std::shared_ptr<CheckpointStore> store_;  // On rank 0.
};

/// Throws Error if any of the parameters called `names` is not finite.
void check_finite_weights(const HostTensors& model, const std::vector<std::string>& names);

}  // namespace lockstep
