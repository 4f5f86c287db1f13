#include "run/directory/earlier_start.h"

#include <lockstep/error.h>

#include <nlohmann/json.hpp>

#include "run/checkpoints/catalog.h"
#include "run/files/layout.h"
#include "run/files/summary.h"

namespace lockstep {
namespace {

/// The Trainer's record in a checkpoint, or in the newest of a directory of them. Null if none.
nlohmann::json newest_record(const Path& directory) {
  try {
    const std::optional<Manifest> manifest = newest_manifest(directory);
    return manifest ? nlohmann::json::parse(manifest->trainer_json) : nlohmann::json();
  } catch (const std::runtime_error&) {
    return {};
  }
}

void add_scalars(SettingValues& values, const nlohmann::json& object) {
  for (const auto& [name, value] : object.items()) {
    if (value.is_primitive()) values[name] = value.dump();
  }
}

}  // namespace

RecordedSettings read_earlier_start(const Path& run_dir, const Path& ckpt_path) {
  nlohmann::json record;
  if (!run_dir.empty()) record = newest_record(run_dir / run_file::kCheckpoints);
  const bool is_own = !record.is_null();
  if (!is_own && !ckpt_path.empty()) record = newest_record(ckpt_path);
  RecordedSettings earlier{.has_checkpoint = !record.is_null()};
  SettingValues& values = earlier.values;
  const SettingValues hparams = run_dir.empty() ? SettingValues() : read_hparams(run_dir);
  if (!earlier.has_checkpoint) {
    if (hparams.contains("seed")) values["seed"] = hparams.at("seed");
    return earlier;
  }

  values["batch-size"] = "null";
  values["global-batch-size"] = record["batching"]["global"].dump();
  if (is_own) {
    add_scalars(values, record["hparams"]);
    add_scalars(values, record["options"]);
    // That start may have saved no checkpoint, but has the last word on limits and what is kept.
    for (const auto& [name, json] : hparams) values[name] = json;
  } else if (record["options"].contains("init-weights")) {
    values["init-weights"] = record["options"]["init-weights"].dump();
  }
  for (const auto& [name, json] : record["settings"].items()) {
    if (name.starts_with("--") && json.is_string()) {
      values[name.substr(2)] = redact_json(name.substr(2), json);
    }
  }
  for (const auto& name : record["set_in_code"]) {
    if (name.is_string()) earlier.set_in_code.insert(name);
  }
  return earlier;
}

}  // namespace lockstep
