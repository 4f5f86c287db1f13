#pragma once
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "run/checkpoints/manifest.h"
#include "run/checkpoints/store.h"

/// Finding and verifying checkpoints. Nothing here changes the disk. A checkpoint of a newer format
/// is a UsageError wherever it is met, and never counts as damaged.
namespace lockstep {

/// One checkpoint of a run.
struct CatalogEntry {
  Path directory;
  std::int64_t step = 0;             ///< From its name.
  std::optional<Manifest> manifest;  ///< Unset if that cannot be read.
  std::string damage;                ///< Empty if none is known.
};

/// "step-000000120", or "hpc_ckpt-step-000000120".
[[nodiscard]] std::string checkpoint_name(std::int64_t step, bool for_requeue);

/// The step of such a name, also with the ".swap-N" that it has while one replaces another.
[[nodiscard]] std::optional<std::int64_t> step_of_name(std::string_view name);

/// The checkpoints in a run's checkpoints/, oldest first, with manifests and file sizes checked.
/// Throws Error if the directory cannot be listed.
[[nodiscard]] std::vector<CatalogEntry> list_checkpoints(const Path& directory,
                                                         const Progress& on_progress = {});

/// Reads every byte. If there is damage, notes it in `entry` and returns nothing.
[[nodiscard]] std::optional<Checkpoint> load_entry(CatalogEntry& entry,
                                                   const Progress& on_progress = {});

/// The last whole one of `entries`, with a warning for each that it passes over.
[[nodiscard]] std::optional<StoredCheckpoint> load_last_whole(std::vector<CatalogEntry>& entries,
                                                              const Progress& on_progress);

/// Says that none of `entries` can be used, and why.
[[nodiscard]] std::string describe_unusable(const Path& directory,
                                            const std::vector<CatalogEntry>& entries);

/// The manifest in `directory`; nothing if there is none, or it is damaged.
[[nodiscard]] std::optional<Manifest> find_manifest(const Path& directory);

/// That, or else the newest that can be read among a run's. Throws Error.
[[nodiscard]] std::optional<Manifest> newest_manifest(const Path& directory);

/// Whether `directory` is meant as one checkpoint, whole or not.
[[nodiscard]] bool is_checkpoint(const Path& directory);

/// A run directory's checkpoints/, if it has one; else the directory itself.
[[nodiscard]] Path checkpoints_of(const Path& directory);

}  // namespace lockstep
