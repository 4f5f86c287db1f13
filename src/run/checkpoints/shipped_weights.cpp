#include "run/checkpoints/shipped_weights.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/direction.h"
#include "base/json.h"
#include "run/checkpoints/retention.h"
#include "run/files/summary.h"

namespace lockstep {
namespace {

bool records_early_stop(const Manifest& manifest) {
  const nlohmann::json record = parse_json_object(manifest.trainer_json, "the trainer's record");
  return json_member(json_member(record, "position"), "stop_requested") == true;
}

/// Unset if the run's record does not tell.
std::optional<bool> run_maximises(const Path& run_dir, const std::string& monitor) {
  const nlohmann::json mode = parse_shallow_json(read_hparams(run_dir)["monitor-mode"]);
  try {
    return mode.is_string() ? std::optional(higher_is_better(monitor, mode)) : std::nullopt;
  } catch (const UsageError&) {
    return std::nullopt;
  }
}

/// The scores decide where they can, since a copy of a run may have lost its links.
std::optional<CatalogEntry> best_of_run(const Path& run_dir,
                                        const std::vector<CatalogEntry>& entries) {
  std::vector<const Manifest*> manifests;
  for (const CatalogEntry& entry : entries) {
    if (entry.manifest) manifests.push_back(&*entry.manifest);
  }
  std::optional<Manifest> best;
  if (const auto maximises = run_maximises(run_dir, manifests.back()->monitor)) {
    const Retention all{.keep_best = -1, .higher_is_better = *maximises};
    best = *manifests[plan_retention(manifests, all).best];
  } else {
    best = find_manifest(checkpoints_of(run_dir) / "best");
  }
  if (!best || !best->score) return std::nullopt;
  const auto found = std::ranges::find_if(entries, [&](const CatalogEntry& entry) {
    return entry.manifest && entry.step == best->step && entry.manifest->revision == best->revision;
  });
  return found == entries.end() ? std::nullopt : std::optional(*found);
}

}  // namespace

std::string ShippedWeights::describe() const {
  return step ? fmt::format("step {}{}{}", *step, why.empty() ? "" : ", ", why) : why;
}

std::optional<CatalogEntry> best_before_early_stop(const Path& run_dir) {
  std::vector<CatalogEntry> entries = list_checkpoints(checkpoints_of(run_dir));
  std::erase_if(entries, [](const CatalogEntry& entry) { return !entry.manifest; });
  if (entries.empty()) return std::nullopt;
  const CatalogEntry& last = entries.back();
  if (!last.manifest || !records_early_stop(*last.manifest)) return std::nullopt;
  // It may have gone on since, with checkpointing off.
  if (read_summary(run_dir).value_or(RunSummary{}).step > last.step) return std::nullopt;
  const auto best = best_of_run(run_dir, entries);
  return best && best->step < last.step ? best : std::nullopt;
}

ShippedWeights shipped_weights(const Path& run_dir) {
  std::error_code absent;
  const bool is_run = is_directory(run_dir, absent) && !is_checkpoint(run_dir);
  const auto best = is_run ? best_before_early_stop(run_dir) : std::nullopt;
  Weights weights = open_weights(best ? best->directory : run_dir);
  const bool from_checkpoint = weights.format == "checkpoint";
  std::string why;
  if (best && best->manifest) {
    why = fmt::format("the best by {} of a run that stopped early",
                      printable(best->manifest->monitor));
  } else if (is_run && weights.step) {
    why = from_checkpoint ? "the newest of a run that has not finished" : "the run's final weights";
  }
  return {.path = from_checkpoint ? weights.source / model_file_name : weights.source,
          .step = weights.step,
          .why = std::move(why),
          .weights = std::move(weights)};
}

}  // namespace lockstep
