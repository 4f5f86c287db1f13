#include "run/files/run_info.h"

#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/secrets.h"
#include "base/text.h"
#include "options/settings.h"
#include "run/files/append_lines.h"
#include "run/files/csv.h"
#include "run/files/json_file.h"
#include "run/files/layout.h"

namespace lockstep {
namespace {

using Json = nlohmann::json;

constexpr int kFormatVersion = 1;
constexpr std::size_t kMostCsvBytes = std::size_t{1} << 30U;
constexpr std::string_view kSystemHeader =
    "time,step,total_steps,samples_per_second,memory_bytes,data_wait_share,compute_share,"
    "exchange_share,checkpoint_share,validation_share\n";

std::optional<SystemSample> read_sample(const std::vector<std::string>& names,
                                        const std::vector<std::string>& cells) {
  if (cells.size() != names.size()) return std::nullopt;
  const auto number = [&](std::string_view name) -> std::optional<double> {
    const auto column = std::ranges::find(names, name);
    if (column == names.end()) return std::nullopt;
    const auto value = parse_double(cells[column - names.begin()]);
    return value && std::abs(*value) < 1e18 ? value : std::nullopt;
  };
  const auto time = number("time");
  const auto step = number("step");
  if (!time || !step) return std::nullopt;
  SystemSample sample{.time = *time,
                      .step = static_cast<std::int64_t>(*step),
                      .samples_per_second = number("samples_per_second").value_or(0),
                      .memory_bytes = static_cast<std::int64_t>(number("memory_bytes").value_or(0)),
                      .data_wait_share = number("data_wait_share").value_or(0),
                      .compute_share = number("compute_share").value_or(0),
                      .exchange_share = number("exchange_share").value_or(0),
                      .checkpoint_share = number("checkpoint_share").value_or(0),
                      .validation_share = number("validation_share").value_or(0)};
  if (const auto total = number("total_steps")) {
    sample.total_steps = static_cast<std::int64_t>(*total);
  }
  return sample;
}

}  // namespace

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(RunStart, time, step, command_line, versions,
                                                git_commit, hosts, devices, world_size, job_id,
                                                follows_end)

std::optional<RunInfo> read_run_info(const Path& run_dir) {
  std::optional<RunInfo> info;
  read_json_file(run_dir / run_file::kRunInfo, kFormatVersion, [&](const Json& json) {
    info = RunInfo{.name = json.at("name"), .starts = json.at("starts")};
    // An earlier release knew fewer secrets.
    for (const auto& [name, value] : json.at("options").items()) {
      info->options[name] = redact_json(name, value.dump());
    }
    for (RunStart& start : info->starts) {
      start.command_line = redact_command_line(std::move(start.command_line));
    }
  });
  return info;
}

void write_run_info(const Path& run_dir, const RunInfo& info) {
  Json options = Json::object();
  for (const auto& [name, value] : info.options) options[name] = Json::parse(value);
  write_json_file(run_dir / run_file::kRunInfo, kFormatVersion,
                  {{"name", info.name}, {"options", options}, {"starts", info.starts}});
}

std::string option_text(std::string_view json) {
  if (!json.starts_with('"')) return std::string(json);
  const Json text = Json::parse(json, nullptr, false);
  return text.is_string() ? text.get<std::string>() : std::string(json);
}

std::vector<SystemSample> read_system_samples(const Path& run_dir) {
  const Path file = run_dir / run_file::kSystem;
  if (std::error_code absent; !exists(file, absent)) return {};
  const std::string whole = read_file(file, kMostCsvBytes);
  std::string_view text = whole;
  const std::vector<std::string> names = csv::take_record(text).cells;
  std::vector<SystemSample> samples;
  while (!text.empty()) {
    const csv::Record record = csv::take_record(text);
    if (const auto sample = read_sample(names, record.cells); sample && record.ended) {
      samples.push_back(*sample);
    }
  }
  return samples;
}

void append_system_sample(const Path& run_dir, const SystemSample& sample) {
  const std::string row = fmt::format(
      "{:.3f},{},{},{:.6g},{},{:.4f},{:.4f},{:.4f},{:.4f},{:.4f}\n", sample.time, sample.step,
      sample.total_steps ? std::to_string(*sample.total_steps) : "", sample.samples_per_second,
      sample.memory_bytes, sample.data_wait_share, sample.compute_share, sample.exchange_share,
      sample.checkpoint_share, sample.validation_share);
  append_lines(run_dir / run_file::kSystem, row, kSystemHeader);
}

}  // namespace lockstep
