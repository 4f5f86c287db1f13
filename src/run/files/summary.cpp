#include "run/files/summary.h"

#include <nlohmann/json.hpp>

namespace lockstep {
namespace {

using OrderedJson = nlohmann::ordered_json;

// The library writes NaN and the infinities as null.
void write_json(const Path& file, const OrderedJson& json) {
  replace_file(file, json.dump(2, ' ', false, OrderedJson::error_handler_t::replace) + '\n');
}

}  // namespace

void write_summary(const Path& run_dir, const RunSummary& summary) {
  OrderedJson json;
  json["status"] = summary.status;
  if (!summary.error.empty()) json["error"] = summary.error;
  json["step"] = summary.step;
  json["epoch"] = summary.epoch;
  json["world_size"] = summary.world_size;
  json["resumed_from_step"] = summary.resumed_from_step;
  json["seed"] = summary.seed;
  json["metrics"] = summary.metrics;
  json["weights_sha256"] =
      summary.weights_sha256.empty() ? OrderedJson() : OrderedJson(summary.weights_sha256);
  json["samples_per_second"] = summary.samples_per_second;
  write_json(run_dir / "summary.json", json);
}

void write_hparams(const Path& run_dir, const Settings& settings) {
  OrderedJson json = OrderedJson::object();
  for (const bool from_program : {true, false}) {
    for (const auto& [name, setting] : settings) {
      if (setting.from_program == from_program) json[name] = OrderedJson::parse(setting.json);
    }
  }
  for (const auto& [name, setting] : settings) {
    if (!setting.is_flag) json[kNotFlagsKey].push_back(name);
  }
  write_json(run_dir / "hparams.json", json);
}

}  // namespace lockstep
