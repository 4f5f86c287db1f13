#pragma once
#include <lockstep/data.h>
#include <lockstep/trainer.h>

#include <memory>
#include <optional>

#include "train/context.h"
#include "train/resume/run_record.h"

namespace lockstep {

/// All that a checkpoint holds.
struct Snapshot {
  RunRecord record;
  NamedTensors model;
  NamedTensors optimizer;  ///< On rank 0 alone.
  NamedTensors state;
  Path directory{};              ///< Where it was read from.
  bool has_own_weights = false;  ///< `model` and `optimizer` are copies on the host.
};

/// Moves snapshots between the ranks and the run's checkpoints, which rank 0 alone need see.
class Checkpointer {
 public:
  explicit Checkpointer(detail::Context& context);

  /// Collective. The checkpoint that a fit starts from, if any: the run's newest, or `ckpt_path` if
  /// the run has not started from that before.
  [[nodiscard]] std::optional<Snapshot> find_start(const Path& ckpt_path);
  /// Collective. A directory, "best" or "last", without the optimizer.
  [[nodiscard]] Snapshot read_for_evaluation(const Path& ckpt_path);

  /// The metric that ranks checkpoints.
  [[nodiscard]] std::string monitor() const;

  // On rank 0, these copy the snapshot and write it: in the background, or else at once.
  void save(const Snapshot& snapshot, std::optional<double> score, bool for_requeue);
  void save_as(const Snapshot& snapshot, const Path& directory);
  /// Returns when no save is under way, so that two snapshots never need memory at once.
  void finish_writing();
  /// Throws if a save has failed. Takes nanoseconds.
  void check();
  /// Collective. Returns when the last save is durable.
  [[nodiscard]] FitResult wait();

 private:
  [[nodiscard]] StoredCheckpoint read(const Path& ckpt_path);
  [[nodiscard]] std::optional<Snapshot> share(std::optional<StoredCheckpoint> stored);
  [[nodiscard]] Checkpoint stage(const Snapshot& snapshot);

  detail::Context& context_;
  std::function<void()> on_progress_;
  at::Tensor staging_;  // Kept, since the first touch of a page costs more than copying it.
  std::shared_ptr<CheckpointStore> store_;  // On rank 0.
};

/// Throws Error if any of the parameters called `names` is not finite.
void check_finite_weights(const HostTensors& model, const std::vector<std::string>& names);

/// The names of the parameters that `module` trains.
[[nodiscard]] std::vector<std::string> trainable_names(const Module& module);

}  // namespace lockstep
