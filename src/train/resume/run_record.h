#pragma once
#include <lockstep/metrics.h>

#include <map>
#include <optional>
#include <set>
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
  Settings hparams;                             ///< The program's and the Trainer's. Not read back.
  std::set<std::string> set_in_code;            ///< See options/inheritance.h. Not read back.
  std::map<std::string, std::string> metadata;  ///< The module's.
  Metrics metrics;
  int world_size = 1;
  std::int64_t seed = 0;
  Batching batching;
  std::optional<std::int64_t> batch_size;     ///< As the user gave it, for each rank.
  std::optional<std::int64_t> planned_steps;  ///< At the latest start.
  std::string started_from;                   ///< The ckpt_path that the run was given.
  /// The hash of the --init-weights that the run began with, or "none". Empty if it is not known.
  std::string init_weights_sha256;
  bool stop_pending = false;  ///< A rank has asked to stop, and the rest not heard.
  double samples_per_second = 0;
};

[[nodiscard]] std::string encode_record(const RunRecord& record);
/// Throws UsageError.
[[nodiscard]] RunRecord decode_record(const std::string& json);

/// The settings among `settings` that shape training.
[[nodiscard]] FixedSettings fixed_settings(const Settings& settings);

/// The batching of a resumed run, which keeps its global batch unless another is asked for.
[[nodiscard]] Batching resumed_batching(const BatchRequest& request, int world_size,
                                        const RunRecord& record);

}  // namespace lockstep
