#pragma once
#include <cstdint>
#include <functional>
#include <optional>

#include "run/checkpoints/store.h"

/// Which checkpoint a fit starts from.
namespace lockstep {

enum class StartKind : std::uint8_t {
  kFresh,    ///< From step 0.
  kResumed,  ///< From the run's newest checkpoint.
  kRewound,  ///< From one of the run's own that the user named.
  kForeign,  ///< From another run's, in a directory that has none yet.
};

struct Start {
  StartKind kind = StartKind::kFresh;
  std::optional<StoredCheckpoint> checkpoint{};
};

/// The run's newest checkpoint, or `ckpt_path` if the run has not started from that before. `store`
/// is null for a run that keeps no files. Throws UsageError if `ckpt_path` is another run's and
/// this one has checkpoints of its own. Changes nothing on disk.
[[nodiscard]] Start choose_start(const Path& run_dir, CheckpointStore* store, const Path& ckpt_path,
                                 const std::function<void()>& on_progress);

/// Reads `ckpt_path`: a directory, or the "best" or "last" of `store`. Throws UsageError.
[[nodiscard]] StoredCheckpoint read_named_checkpoint(const Path& run_dir, CheckpointStore* store,
                                                     const Path& ckpt_path,
                                                     const std::function<void()>& on_progress);

}  // namespace lockstep
