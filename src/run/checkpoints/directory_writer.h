#pragma once
#include <optional>
#include <string>

#include "run/checkpoints/manifest.h"
#include "run/checkpoints/store.h"

namespace lockstep {

inline constexpr std::string_view set_aside_prefix = ".set-aside-";

/// The steps by which checkpoint directories come and go within one parent directory. A crash in
/// any of them leaves only whole checkpoints under visible names. Each throws Error.
class DirectoryWriter {
 public:
  DirectoryWriter(Disk& disk, Path parent, Progress on_progress);

  struct Published {
    Manifest manifest;
    /// Where the directory that had the name is now.
    std::optional<Path> displaced;
  };

  /// Writes `checkpoint` under a hidden name, then gives it `name`, durably.
  /// `finish` completes the manifest once the files are written, and `before_commit` comes next.
  /// A failure leaves no part behind.
  Published publish(const Checkpoint& checkpoint, const std::string& name,
                    const std::function<void(Manifest&)>& finish,
                    const std::function<void()>& before_commit);

  /// Atomically points the link `name` at the sibling `target`, where links are supported.
  void point_link(const std::string& name, const Path& target);

  /// Renames an entry so that it counts as no checkpoint, and warns: "<path> <reason>".
  void set_aside(const Path& entry, const std::string& reason);

  /// Deletes the files that a checkpoint's manifest names. Any others are set aside.
  void discard(const Path& directory);

  /// Clears away what `publish`, `point_link` and `discard` were doing when a process died.
  void remove_stale();

  void sync() { disk_.sync_directory(parent_); }

 private:
  void make_durable_directory(const Path& directory);
  std::optional<Path> take_name(const Path& staging, const Path& target);
  void remove_staging(const Path& staging);
  void finish_discard(const Path& doomed);

  Disk& disk_;
  Path parent_;
  Progress on_progress_;
};

}  // namespace lockstep
