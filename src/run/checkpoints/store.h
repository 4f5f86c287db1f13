#pragma once
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/os/files.h"
#include "run/checkpoints/retention_policy.h"
#include "run/weights/host_tensor.h"

namespace lockstep {

/// One saved moment of a run.
struct Checkpoint {
  std::int64_t step = 0;
  std::int64_t epoch = 0;
  bool for_requeue = false;         ///< Its directory's name starts with "hpc_ckpt".
  bool is_interim = false;          ///< Nobody asked for it, so it goes once there is a newer one.
  std::string monitor;              ///< The metric that `score` is a value of.
  std::optional<double> score;      ///< Set only if that metric was measured at this very step.
  std::string trainer_json = "{}";  ///< The Trainer's own record: an object, kept in the manifest.
  /// By file stem: "model" is model.safetensors, and is always there.
  std::map<std::string, HostTensors> files;
};

struct StoredCheckpoint {
  Path directory;
  Checkpoint checkpoint;
};

/// Reads and verifies a checkpoint directory. Throws UsageError, naming the damage.
/// Given a run directory, or its checkpoints/, reads the newest whole checkpoint there.
/// `on_progress` is called after each chunk.
[[nodiscard]] StoredCheckpoint read_checkpoint(const Path& directory,
                                               const std::function<void()>& on_progress = {});

class Disk;

/// Writes a checkpoint to a path of the user's choice, atomically, and returns once it is durable.
/// Throws UsageError if something other than a checkpoint or an empty directory is there, and Error
/// if it cannot be written. Only tests pass a `disk`.
void write_checkpoint(const Path& directory, const Checkpoint& checkpoint,
                      const std::function<void()>& on_progress = {}, Disk* disk = nullptr);

/// A run's checkpoints/ directory. Only rank 0 has one, and it holds the run's lock.
class CheckpointStore {
 public:
  /// Changes nothing on disk. `on_progress` is called, from any thread, after each chunk of I/O.
  /// Only tests pass a `disk`.
  CheckpointStore(Path directory, Retention retention, std::function<void()> on_progress,
                  Disk* disk = nullptr);
  /// Waits for a save that is under way.
  ~CheckpointStore();

  /// The newest whole checkpoint, with a warning for each damaged one passed over; nothing if there
  /// are none at all. Throws Error if there are some and none is usable. Changes nothing on disk.
  [[nodiscard]] std::optional<StoredCheckpoint> load_newest();

  /// Waits for the previous save, then writes this one in the background. `before_commit` runs on
  /// that thread before the checkpoint takes its name. Returns the directory that it will have.
  /// It replaces one of the same step, whose score it inherits if it has none and the weights are
  /// the same. Those of later steps, and those that `load_newest` passed over, are set aside.
  Path save(Checkpoint checkpoint, std::function<void()> before_commit = {});
  /// Waits until the last save is durable. Throws its Error, as `save` and `check` do, and as all
  /// three do from then on.
  void wait();
  /// Throws if a background save has failed. Takes nanoseconds otherwise.
  void check();
  /// The processor time that the last finished save took in the background. Takes nanoseconds.
  [[nodiscard]] double background_seconds() const;
  /// For a process that is about to end: gives a save that is under way this long. Any thread.
  void drain(double seconds) noexcept;

  /// Points the link `best` at `best()`, for when the ranking has changed. Prunes nothing.
  void rank_again();
  /// The best-scored checkpoint, else the newest; empty if there is none. Call after `wait`.
  [[nodiscard]] Path best() const;
  [[nodiscard]] Path last() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace lockstep
