#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/text.h"
#include "run/files/json_file.h"
#include "run/loggers/provenance.h"
#include "run/terminal/progress_text.h"
#include "run/terminal/run_view.h"

namespace lockstep {
namespace {

using Json = nlohmann::json;

std::string ago(double seconds) {
  if (seconds < 120) return fmt::format("{:.0f} s ago", std::max(seconds, 0.0));
  if (seconds < 7200) return fmt::format("{:.0f} min ago", seconds / 60);
  if (seconds < 172'800) return fmt::format("{:.1f} h ago", seconds / 3600);
  return fmt::format("{:.0f} days ago", seconds / 86'400);
}

std::string describe_steps(const RunView& run) {
  const auto total = run.total_steps();
  if (!total || *total <= 0) return std::to_string(run.step());
  const double done = static_cast<double>(run.step()) / static_cast<double>(*total);
  return fmt::format("{} of {} ({:.0f}%)", run.step(), *total, std::floor(100 * done));
}

std::string describe_start(const RunView& run) {
  const RunStart& start = run.info.starts.back();
  std::string text =
      fmt::format("{}, from step {}, with {} on {}", ago(unix_seconds() - start.time), start.step,
                  count_of(start.world_size, "rank"), join(start.hosts, ", "));
  if (!start.job_id.empty()) text += ", as job " + start.job_id;
  if (run.restarts() > 0) text += "; " + count_of(run.restarts(), "restart");
  return text;
}

}  // namespace

std::string describe_state(const RunState& state) {
  const std::string silence = ago(state.silent_seconds);
  if (state.summary) {
    return state.status + (state.alive ? ", and still alive as " + state.holder : " " + silence);
  }
  if (state.status == "unknown") return "unknown: it has no summary and no lock file";
  if (!state.certain) {
    return fmt::format("{}, it seems: this host sees no lock, and it last wrote {}", state.status,
                       silence);
  }
  if (state.alive) return fmt::format("running as {}; it last wrote {}", state.holder, silence);
  return fmt::format("lost: {} is gone and left no summary; it last wrote {}", state.holder,
                     silence);
}

std::string format_status(const RunView& run) {
  std::vector<std::string> lines;
  const auto add = [&](std::string_view label, const std::string& value) {
    lines.push_back(fmt::format("{:<11}{}", label, printable(value)));
  };
  add("run", run.info.name);
  add("status", describe_state(run.state));
  std::string_view label = "cause";
  for (const std::string& line : split(run.state.summary ? run.state.summary->error : "", '\n')) {
    add(std::exchange(label, ""), line);
  }
  add("step", describe_steps(run));
  if (const auto left = run.seconds_left()) add("time left", format_duration(*left));
  if (const auto rate = run.samples_per_second()) add("speed", format_rate(*rate));
  if (!run.info.starts.empty()) add("started", describe_start(run));
  label = "failures";
  for (const std::string& line : describe_setbacks(run.setbacks, run.seconds_run()))
    add(std::exchange(label, ""), line);
  label = "metrics";
  for (const auto& [name, value] : run.metrics()) {
    add(std::exchange(label, ""), name + " " + format_value(value));
  }
  return join(lines, "\n");
}

std::string format_run_list(const std::vector<RunView>& runs) {
  using Row = std::array<std::string, 5>;
  std::vector<Row> rows{{"run", "status", "step", "last wrote", "metrics"}};
  for (const RunView& run : runs) {
    constexpr std::size_t kMostMetrics = 3;
    std::vector<std::string> metrics;
    for (const auto& [name, value] : run.metrics())
      metrics.push_back(name + " " + format_value(value));
    std::ranges::stable_partition(metrics, [](const std::string& text) {
      return text.starts_with("val") || text.starts_with("test");
    });
    metrics.resize(std::min(metrics.size(), kMostMetrics));
    rows.push_back({printable(run.directory.string()), run.state.status, describe_steps(run),
                    ago(run.state.silent_seconds), printable(join(metrics, ", "))});
  }
  std::vector<std::string> lines(rows.size());
  for (std::size_t column = 0; column < Row().size(); ++column) {
    std::size_t width = 0;
    for (const Row& row : rows) width = std::max(width, row.at(column).size());
    for (std::size_t i = 0; i < rows.size(); ++i)
      lines[i] += fmt::format("{:<{}}", rows[i].at(column), width + 2);
  }
  for (std::string& line : lines) line.erase(line.find_last_not_of(' ') + 1);
  return join(lines, "\n");
}

std::string format_status_json(const RunView& run) {
  const auto& summary = run.state.summary;
  return json_line({
      {"name", run.info.name},
      {"directory", run.directory.string()},
      {"status", run.state.status},
      {"alive", run.state.alive},
      {"error", summary && !summary->error.empty() ? Json(summary->error) : Json()},
      {"step", run.step()},
      {"total_steps", or_null(run.total_steps())},
      {"seconds_left", or_null(run.seconds_left())},
      {"seconds_since_write", run.state.silent_seconds},
      {"samples_per_second", or_null(run.samples_per_second())},
      {"world_size", or_null(run.world_size())},
      {"restarts", run.restarts()},
      {"failures", run.setbacks.size()},
      {"useful_share", useful_share(run.setbacks, run.seconds_run())},
      {"metrics", run.metrics()},
  });
}

}  // namespace lockstep
