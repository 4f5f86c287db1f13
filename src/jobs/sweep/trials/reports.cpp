#include "jobs/sweep/trials/reports.h"

#include <lockstep/error.h>

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "jobs/sweep/trials/printed.h"
#include "run/files/json_file.h"
#include "run/files/layout.h"
#include "run/files/metrics_csv.h"

namespace lockstep::sweep {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kMostCsvBytes = std::size_t{1} << 30U;
constexpr std::size_t kMostJsonBytes = std::size_t{16} << 20U;

std::string read_if_possible(const Path& file, std::size_t max_bytes) {
  try {
    return read_file(file, max_bytes);
  } catch (const UsageError&) {
    return {};
  }
}

Json read_object(const Path& file) {
  Json json = parse_shallow_json(read_if_possible(file, kMostJsonBytes));
  return json.is_object() ? std::move(json) : Json::object();
}

std::string text_in(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

}  // namespace

Reports::Reports(Path run_dir, std::string metric)
    : run_dir_(std::move(run_dir)), metric_(std::move(metric)) {}

void Reports::hear(std::string_view line) {
  const auto value = printed_number(line, metric_);
  if (!value) return;
  const auto given = printed_number(line, "step");
  const bool has_step = given && std::abs(*given) < 0x1p53;
  // A closing "final loss=0.1" follows the numbered lines, and must not replace them.
  const std::int64_t step = has_step ? std::llround(*given) : printed_count_ + 1;
  printed_count_ = step;
  while (!printed_.empty() && printed_.back().step >= step) printed_.pop_back();
  printed_.push_back({.step = step, .value = *value});
}

void Reports::refresh() {
  const Path file = run_dir_ / run_file::kMetrics;
  std::error_code absent;
  const auto time = last_write_time(file, absent);
  const auto size = file_size(file, absent);
  if (absent || (time == written_at_ && size == written_size_)) return;
  written_at_ = time;
  written_size_ = size;
  written_.clear();
  std::map<std::int64_t, double> by_step;
  scan_metrics(read_if_possible(file, kMostCsvBytes),
               [&](const std::string& name, std::int64_t step, double value) {
                 if (name == metric_) by_step[step] = value;
               });
  for (const auto& [step, value] : by_step) written_.push_back({step, value});
}

Reports::Ending Reports::ending() const {
  const Json summary = read_object(run_dir_ / run_file::kSummary);
  Ending ending{.status = text_in(summary, "status"), .error = text_in(summary, "error")};
  if (summary.contains("weights_sha256") && summary.value("seed", Json()).is_number_integer()) {
    ending.seed = summary["seed"].get<std::int64_t>();
  }
  if (!all().empty()) ending.result = all().back();
  for (const Json& file : {read_object(run_dir_ / "metrics.json"), summary}) {
    const Json& metrics = file.contains("metrics") ? file["metrics"] : file;
    if (!metrics.is_object()) continue;
    for (const auto& [name, value] : metrics.items()) {
      if (!value.is_number() && !value.is_null()) continue;
      if (name != metric_) {
        ending.other_metrics.push_back(name);
        continue;
      }
      Report result = ending.result.value_or(Report{});
      result.value =
          value.is_null() ? std::numeric_limits<double>::quiet_NaN() : value.get<double>();
      if (file.value("step", Json()).is_number_integer()) result.step = file["step"];
      ending.result = result;
    }
  }
  return ending;
}

}  // namespace lockstep::sweep
