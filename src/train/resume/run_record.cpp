#include "train/resume/run_record.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <cmath>

#include "base/json.h"
#include "base/text.h"

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Position, step, epoch, samples, batches, total_batches,
                                   validated_step, validation_due, epoch_end_due, stop_requested)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Batching, global, micro, batches_per_step, joint)

namespace {

using Json = nlohmann::json;

std::optional<std::int64_t> optional_integer(const Json& json) {
  return json.is_null() ? std::nullopt : std::optional(json.get<std::int64_t>());
}

/// The first release stored secrets in the clear, and a plateau's mode, which may now change.
FixedSettings as_written_today(FixedSettings settings) {
  for (auto& [name, value] : settings) {
    if (name.starts_with("--")) value = redact_json(name.substr(2), value);
    for (const std::string_view mode : {" mode=auto", " mode=min", " mode=max"}) {
      while (name == "the schedule" && value.find(mode) != std::string::npos) {
        value.erase(value.find(mode), mode.size());
      }
    }
  }
  return settings;
}

}  // namespace

std::string encode_record(const RunRecord& record) {
  Json hparams = Json::object();
  Json options = Json::object();
  for (const auto& [name, setting] : record.hparams) {
    (setting.from_program ? hparams : options)[name] = Json::parse(setting.json);
  }
  Json metrics = Json::object();
  for (const auto& [name, value] : record.metrics) {
    metrics[name] = std::isfinite(value) ? Json(value) : Json(fmt::format("{}", value));
  }
  return json_line({{"position", record.position},
                    {"settings", record.settings},
                    {"hparams", hparams},
                    {"options", options},
                    {"set_in_code", record.set_in_code},
                    {"metadata", record.metadata},
                    {"metrics", metrics},
                    {"world_size", record.world_size},
                    {"seed", record.seed},
                    {"batching", record.batching},
                    {"batch_size", or_null(record.batch_size)},
                    {"planned_steps", or_null(record.planned_steps)},
                    {"started_from", record.started_from},
                    {"init_weights_sha256", record.init_weights_sha256},
                    {"stop_pending", record.stop_pending},
                    {"samples_per_second", record.samples_per_second}});
}

RunRecord decode_record(const std::string& json) {
  try {
    const Json fields = Json::parse(json);
    RunRecord record{.position = fields.at("position"),
                     .settings = as_written_today(fields.at("settings")),
                     .world_size = fields.at("world_size"),
                     .seed = fields.at("seed"),
                     .batching = fields.at("batching"),
                     .batch_size = optional_integer(fields.at("batch_size")),
                     .planned_steps = optional_integer(fields.at("planned_steps")),
                     .started_from = fields.at("started_from"),
                     .init_weights_sha256 = fields.value("init_weights_sha256", ""),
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

Batching resumed_batching(const BatchRequest& request, int world_size, const RunRecord& record) {
  if (request.global_batch_size ||
      (request.batch_size && request.batch_size != record.batch_size)) {
    const Batching asked = choose_batching(request, world_size);
    if (asked.global != record.batching.global) return asked;
  }
  return continue_batching(request, world_size, record.batching, record.world_size);
}

}  // namespace lockstep
