#pragma once
#include <lockstep/metrics.h>
#include <lockstep/options.h>

#include <map>
#include <optional>
#include <string>

#include "base/os/files.h"
#include "engine/data/batching.h"
#include "options/settings.h"
#include "train/position.h"

namespace lockstep {

/// What shapes a run's numbers, by the name that users know it by.
using FixedSettings = std::map<std::string, std::string>;

/// The Trainer's part of a checkpoint's manifest. docs/checkpoint-format.md describes it.
struct RunRecord {
  Position position;
  FixedSettings settings;
  Settings hparams;
  std::map<std::string, std::string> metadata;  ///< The module's.
  Metrics metrics;
  int world_size = 1;
  std::int64_t seed = 0;
  Batching batching;
  std::optional<std::int64_t> batch_size;     ///< As the user gave it, for each rank.
  std::optional<std::int64_t> planned_steps;  ///< At the first start.
  std::string started_from;                   ///< The ckpt_path that the run was given.
  bool stop_pending = false;                  ///< A rank has asked to stop, and the rest not heard.
  double samples_per_second = 0;
};

[[nodiscard]] std::string encode_record(const RunRecord& record);
/// Throws UsageError.
[[nodiscard]] RunRecord decode_record(const std::string& json);

/// The settings among `settings` that shape training.
[[nodiscard]] FixedSettings fixed_settings(const Settings& settings);

/// The batching of a resumed run, which keeps its global batch unless the options ask for another.
[[nodiscard]] Batching resumed_batching(const TrainerOptions& options, int world_size,
                                        const RunRecord& record);

/// Throws UsageError, naming each old and new value, if a resume would train differently.
/// A setting that only one side has, as after an upgrade, is no difference.
void check_same_training(const FixedSettings& before, const FixedSettings& now,
                         const Path& checkpoint);

/// The seed in a run's hparams.json, if that can be read.
[[nodiscard]] std::optional<std::int64_t> recorded_seed(const Path& run_dir);

/// `text` as a JSON string.
[[nodiscard]] std::string json_string(const std::string& text);

}  // namespace lockstep
