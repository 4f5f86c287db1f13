#include "run/directory/start.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <nlohmann/json.hpp>

#include "base/console.h"
#include "run/files/layout.h"
#include "run/io/file_io.h"

namespace lockstep {
namespace {

/// A requeued job is given the same ckpt_path again, and must not go back to it.
bool started_from(const Checkpoint& checkpoint, const Path& ckpt_path) {
  const Path recorded = nlohmann::json::parse(checkpoint.trainer_json).value("started_from", "");
  return !recorded.empty() && resolve_path(recorded) == resolve_path(ckpt_path);
}

}  // namespace

StoredCheckpoint read_named_checkpoint(const Path& run_dir, CheckpointStore* store,
                                       const Path& ckpt_path,
                                       const std::function<void()>& on_progress) {
  if (ckpt_path != "best" && ckpt_path != "last") return read_checkpoint(ckpt_path, on_progress);
  if (auto newest = store != nullptr ? store->load_newest() : std::nullopt) {
    if (ckpt_path == "last" || store->best() == newest->directory) return *std::move(newest);
    return read_checkpoint(store->best(), on_progress);
  }
  throw UsageError(
      fmt::format("there is no {} checkpoint in {}", ckpt_path.string(), run_dir.string()),
      "give the --run-dir of a run that has checkpoints, or a checkpoint's path");
}

Start choose_start(const Path& run_dir, CheckpointStore* store, const Path& ckpt_path,
                   const std::function<void()>& on_progress) {
  auto newest = store != nullptr ? store->load_newest() : std::nullopt;
  const bool wants_newest = ckpt_path.empty() || ckpt_path == "last";
  if (newest && (wants_newest || started_from(newest->checkpoint, ckpt_path))) {
    if (!wants_newest) {
      console::info("the run has started from --ckpt-path " + ckpt_path.string() +
                    " before, and goes on from its own newest checkpoint");
    }
    return {StartKind::kResumed, std::move(newest)};
  }
  if (wants_newest) {
    if (store != nullptr && !ckpt_path.empty()) {
      console::warn("there is no last checkpoint in " + run_dir.string() +
                    ", so training starts from step 0");
    }
    return {};
  }

  const std::int64_t own_step = newest ? newest->checkpoint.step : -1;
  newest.reset();  // So that two are never in memory at once.
  StoredCheckpoint named = read_named_checkpoint(run_dir, store, ckpt_path, on_progress);
  if (store != nullptr && resolve_path(named.directory).parent_path() ==
                              resolve_path(run_dir / run_file::kCheckpoints)) {
    return {StartKind::kRewound, std::move(named)};
  }
  if (own_step < 0) return {StartKind::kForeign, std::move(named)};
  throw UsageError(
      fmt::format("{} holds a run of its own, at step {}, which going on from {} would replace",
                  run_dir.string(), own_step, ckpt_path.string()),
      "give a new --run-dir; or, to resume this run, leave --ckpt-path out");
}

}  // namespace lockstep
