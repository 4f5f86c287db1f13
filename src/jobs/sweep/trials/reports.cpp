#include "jobs/sweep/trials/reports.h"

#include <lockstep/error.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "jobs/sweep/trials/printed.h"
#include "run/files/json_file.h"
#include "run/files/layout.h"
#include "run/files/metrics_csv.h"
#include "run/files/summary.h"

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

void add_metric(Reports::Ending& ending, const std::string& wanted, const std::string& name,
                double value, std::optional<std::int64_t> step) {
  if (name != wanted) return ending.other_metrics.push_back(name);
  ending.result = {.step = step.value_or(ending.result.value_or(Report{}).step), .value = value};
}

/// From a file that another program wrote: {"NAME": 1} or {"metrics": {"NAME": 1}}.
void add_foreign_metrics(Reports::Ending& ending, const std::string& wanted, const Path& file) {
  const Json json = parse_shallow_json(read_if_possible(file, kMostJsonBytes));
  const Json& metrics = json.contains("metrics") ? json["metrics"] : json;
  if (!metrics.is_object()) return;
  std::optional<std::int64_t> step;
  if (json.value("step", Json()).is_number_integer()) step = json["step"].get<std::int64_t>();
  for (const auto& [name, value] : metrics.items()) {
    if (!value.is_number() && !value.is_null()) continue;
    add_metric(ending, wanted, name, value.is_null() ? std::nan("") : value.get<double>(), step);
  }
}

}  // namespace

Reports::Reports(Path run_dir, std::string metric)
    : run_dir_(std::move(run_dir)), metric_(std::move(metric)) {}

void Reports::add_line(std::string_view line) {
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
  const RunSummary summary = read_summary(run_dir_).value_or(RunSummary{});
  Ending ending{.status = summary.status, .error = summary.error};
  if (!all().empty()) ending.result = all().back();
  add_foreign_metrics(ending, metric_, run_dir_ / "metrics.json");
  if (summary.weights_sha256.empty()) {  // No Trainer has trained there.
    add_foreign_metrics(ending, metric_, run_dir_ / run_file::kSummary);
    return ending;
  }
  ending.seed = summary.seed;
  for (const auto& [name, value] : summary.metrics) {
    add_metric(ending, metric_, name, value, summary.step);
  }
  return ending;
}

}  // namespace lockstep::sweep
