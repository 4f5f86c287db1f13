#include "train/resume/run_record.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/text.h"

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Position, step, epoch, samples, batches, total_batches,
                                   validated_step, validation_due, epoch_end_due, stop_requested)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Batching, global, micro, batches_per_step, joint)

namespace {

using Json = nlohmann::json;

std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json or_null(std::optional<std::int64_t> value) { return value ? Json(*value) : Json(); }

std::optional<std::int64_t> optional_integer(const Json& json) {
  return json.is_null() ? std::nullopt : std::optional(json.get<std::int64_t>());
}

}  // namespace

std::string json_string(const std::string& text) { return dump(text); }

std::string encode_record(const RunRecord& record) {
  Json hparams = Json::object();
  for (const auto& [name, setting] : record.hparams) {
    if (setting.from_program) hparams[name] = Json::parse(setting.json);
  }
  Json metrics = Json::object();
  for (const auto& [name, value] : record.metrics) {
    metrics[name] = std::isfinite(value) ? Json(value) : Json(fmt::format("{}", value));
  }
  return dump({{"position", record.position},
               {"settings", record.settings},
               {"hparams", hparams},
               {"metadata", record.metadata},
               {"metrics", metrics},
               {"world_size", record.world_size},
               {"seed", record.seed},
               {"batching", record.batching},
               {"batch_size", or_null(record.batch_size)},
               {"planned_steps", or_null(record.planned_steps)},
               {"started_from", record.started_from},
               {"stop_pending", record.stop_pending},
               {"samples_per_second", record.samples_per_second}});
}

RunRecord decode_record(const std::string& json) {
  try {
    const Json fields = Json::parse(json);
    RunRecord record{.position = fields.at("position"),
                     .settings = fields.at("settings"),
                     .world_size = fields.at("world_size"),
                     .seed = fields.at("seed"),
                     .batching = fields.at("batching"),
                     .batch_size = optional_integer(fields.at("batch_size")),
                     .planned_steps = optional_integer(fields.at("planned_steps")),
                     .started_from = fields.at("started_from"),
                     .stop_pending = fields.at("stop_pending"),
                     .samples_per_second = fields.at("samples_per_second")};
    for (const auto& [name, value] : fields.at("metrics").items()) {
      record.metrics[name] = value.is_string()
                                 ? parse_double(value.get<std::string>()).value_or(NAN)
                                 : value.get<double>();
    }
    return record;
  } catch (const Json::exception& error) {
    throw UsageError(std::string("this checkpoint was not written by a Trainer: ") + error.what(),
                     "start from its weights alone, with --init-weights");
  }
}

FixedSettings fixed_settings(const Settings& settings) {
  FixedSettings fixed;
  for (const auto& [name, setting] : settings) {
    if (setting.shapes_training) fixed["--" + name] = setting.json;
  }
  return fixed;
}

Batching resumed_batching(const TrainerOptions& options, int world_size, const RunRecord& record) {
  if (options.global_batch_size ||
      (options.batch_size && options.batch_size != record.batch_size)) {
    const Batching asked = choose_batching(options, world_size);
    if (asked.global != record.batching.global) return asked;
  }
  return continue_batching(options, world_size, record.batching, record.world_size);
}

void check_same_training(const FixedSettings& before, const FixedSettings& now,
                         const Path& checkpoint) {
  std::string changes;
  for (const auto& [name, value] : now) {
    const auto old = before.find(name);
    if (old == before.end() || old->second == value) continue;
    changes += fmt::format("\n  {} was {} and is now {}", name, old->second, value);
  }
  if (changes.empty()) return;
  throw UsageError(fmt::format("cannot resume from {}, since training would change:{}",
                               checkpoint.string(), changes),
                   "restore the old values, or choose a new --run-dir (--init-weights carries the "
                   "weights over)");
}

std::optional<std::int64_t> recorded_seed(const Path& run_dir) {
  std::ifstream file(run_dir / "hparams.json");
  const Json hparams = Json::parse(file, nullptr, false);
  if (!hparams.contains("seed") || !hparams["seed"].is_number_integer()) return std::nullopt;
  return hparams["seed"].get<std::int64_t>();
}

}  // namespace lockstep
