#include "run/files/summary.h"

#include <lockstep/error.h>

#include <cmath>

#include "base/json.h"
#include "base/secrets.h"
#include "run/files/layout.h"

namespace lockstep {
namespace {

using OrderedJson = nlohmann::ordered_json;

// The library writes NaN and the infinities as null.
void write_json(const Path& file, const OrderedJson& json) {
  replace_file(file, json.dump(2, ' ', false, OrderedJson::error_handler_t::replace) + '\n');
}

/// An empty object if there is no file, or it holds no object.
nlohmann::json read_object(const Path& file) {
  constexpr std::size_t kMostObjectBytes = std::size_t{64} << 20U;
  try {
    std::error_code absent;
    nlohmann::json json =
        parse_shallow_json(is_regular_file(file, absent) ? read_file(file, kMostObjectBytes) : "");
    if (json.is_object()) return json;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a new start may just have removed it.
  }
  return nlohmann::json::object();
}

}  // namespace

void write_summary(const Path& run_dir, const RunSummary& summary) {
  OrderedJson json;
  json["status"] = summary.status;
  if (!summary.error.empty()) json["error"] = redact_message(summary.error);
  json["step"] = summary.step;
  json["epoch"] = summary.epoch;
  json["world_size"] = summary.world_size;
  json["resumed_from_step"] = summary.resumed_from_step;
  json["seed"] = summary.seed;
  json["metrics"] = summary.metrics;
  json["weights_sha256"] =
      summary.weights_sha256.empty() ? OrderedJson() : OrderedJson(summary.weights_sha256);
  json["samples_per_second"] = summary.samples_per_second;
  write_json(run_dir / run_file::kSummary, json);
}

std::optional<RunSummary> read_summary(const Path& run_dir) {
  nlohmann::json json = read_object(run_dir / run_file::kSummary);
  try {
    RunSummary summary{.status = json.at("status"),
                       .step = json.value("step", std::int64_t{0}),
                       .epoch = json_count(json["epoch"]).value_or(0),
                       .resumed_from_step = json.value("resumed_from_step", std::int64_t{0}),
                       .seed = json.value("seed", std::int64_t{0}),
                       .world_size = json.value("world_size", 1),
                       .error = json.value("error", "")};
    if (!summary.error.empty()) {
      summary.error = redact_message(summary.error, secrets_in_hparams(run_dir));
    }
    if (json["samples_per_second"].is_number())
      summary.samples_per_second = json["samples_per_second"];
    if (json["weights_sha256"].is_string()) summary.weights_sha256 = json["weights_sha256"];
    for (const auto& [name, value] : json["metrics"].items()) {
      summary.metrics[name] = value.is_number() ? value.get<double>() : std::nan("");
    }
    return summary;
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

std::map<std::string, std::string> read_hparams(const Path& run_dir) {
  const nlohmann::json json = read_object(run_dir / run_file::kHparams);
  std::map<std::string, std::string> values;
  for (const auto& [name, value] : json.items()) {
    if (value.is_primitive()) values[name] = redact_json(name, json_line(value));
  }
  return values;
}

std::vector<std::string> secrets_in_hparams(const Path& run_dir) {
  const nlohmann::json json = read_object(run_dir / run_file::kHparams);
  std::vector<std::string> words;
  for (const auto& [name, value] : json.items()) {
    if (value.is_string()) words.insert(words.end(), {"--" + name, value.get<std::string>()});
  }
  return secrets_in(words);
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
  write_json(run_dir / run_file::kHparams, json);
}

}  // namespace lockstep
