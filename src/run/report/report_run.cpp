#include <fmt/format.h>
#include <lockstep/error.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "base/direction.h"
#include "base/text.h"
#include "run/files/layout.h"
#include "run/report/report_data.h"
#include "run/terminal/run_view.h"

namespace lockstep::report {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kMostRunsInDetail = 10;  ///< As many as the page has colours.
constexpr std::size_t kMostPoints = 150'000;
constexpr std::size_t kMostPointsInCurve = 1500;
constexpr std::size_t kFewestPointsInCurve = 20;

constexpr auto kShares = std::to_array<std::pair<const char*, double SystemSample::*>>({
    {"forward, backward and optimizer", &SystemSample::compute_share},
    {"data", &SystemSample::data_wait_share},
    {"exchange", &SystemSample::exchange_share},
    {"checkpoints", &SystemSample::checkpoint_share},
    {"validation", &SystemSample::validation_share},
});

Json describe_curves(const Curves& curves, std::size_t most) {
  Json all = Json::object();
  for (const auto& [name, points] : curves) {
    Json& cells = all[name];
    for (const Stretch& part : thin(points, most)) {
      cells.push_back(part.first_x == part.last_x
                          ? Json::array({part.first_x, number(part.mean)})
                          : Json::array({part.first_x, part.last_x, number(part.mean),
                                         number(part.low), number(part.high), part.not_finite}));
    }
  }
  return all;
}

/// system.csv along the running time, which leaves out the waits between starts.
struct Timeline {
  Curves curves{};
  std::vector<double> restarts{};
  std::vector<Point> clock{{0, 0}};  ///< When each step was last reached.
  std::array<double, kShares.size()> spent{};
  double seconds = 0;
};

Timeline make_timeline(const RunView& run) {
  Timeline line;
  const std::vector<RunStart>& starts = run.info.starts;
  auto next_start = starts.begin();
  double before = run.samples.empty() ? 0 : run.samples.front().time;
  for (const SystemSample& sample : run.samples) {
    for (; next_start != starts.end() && next_start->time <= sample.time; ++next_start) {
      if (run.is_restart(next_start - starts.begin())) line.restarts.push_back(line.seconds);
      before = next_start->time;
    }
    const double seconds = std::max(0.0, sample.time - std::exchange(before, sample.time));
    line.seconds += seconds;
    const auto step = static_cast<double>(sample.step);
    while (line.clock.size() > 1 && line.clock.back().x > step) line.clock.pop_back();
    if (step > line.clock.back().x) line.clock.push_back({step, line.seconds});
    for (std::size_t i = 0; i < kShares.size(); ++i) {
      line.spent.at(i) += seconds * sample.*kShares.at(i).second;
    }
    const auto add = [&](const char* name, double value) {
      line.curves[name].push_back({std::round(line.seconds * 1e3) / 1e3, value});
    };
    add("samples_per_second", sample.samples_per_second);
    add("memory_bytes", static_cast<double>(sample.memory_bytes));
    add("data_wait_share", sample.data_wait_share);
  }
  return line;
}

Json describe_shares(const Timeline& line) {
  Json shares = Json::array();
  if (line.seconds <= 0) return shares;
  double rest = 1;
  for (std::size_t i = 0; i < kShares.size(); ++i) {
    const double share = line.spent.at(i) / line.seconds;
    shares.push_back(Json::array({kShares.at(i).first, share}));
    rest -= share;
  }
  shares.push_back(Json::array({"the rest", std::max(0.0, rest)}));
  return shares;
}

/// Of the metrics for which it is known which way is better: the best value and its step.
Json describe_best(const RunView& run) {
  const auto option = [&](const char* name) {
    return run.info.options.contains(name) ? option_text(run.info.options.at(name)) : "";
  };
  Json all = Json::object();
  for (const auto& [name, points] : run.curves) {
    std::optional<bool> rises = name_says_higher_is_better(name);
    const std::string mode = name == option("monitor") ? option("monitor-mode") : "";
    if (mode == "min" || mode == "max") rises = mode == "max";
    if (!rises) continue;
    const Point best = std::ranges::min(points, {}, [&](const Point& point) {
      return !std::isfinite(point.y) ? HUGE_VAL : *rises ? -point.y : point.y;
    });
    if (std::isfinite(best.y)) all[name] = Json::array({number(best.y), best.x});
  }
  return all;
}

/// The fewest steps an epoch that fit the rows of metrics.csv, which is exact once an epoch's last
/// step is among them. 0 if it cannot be told.
double steps_an_epoch(const RunView& run) {
  const std::map<std::string, std::string>& options = run.info.options;
  if (const auto total = run.total_steps();
      total && options.contains("max-epochs") && options.contains("max-steps")) {
    const auto epochs = parse_double(options.at("max-epochs")).value_or(0);
    const auto steps = parse_int(options.at("max-steps")).value_or(-1);
    if (epochs > 0 && steps != *total) return static_cast<double>(*total) / epochs;
  }
  double steps = 0;
  bool has_ended_one = run.state.summary && run.state.summary->epoch > 0;
  try {
    read_records(run.directory / run_file::kMetrics, [&](const std::vector<std::string>& cells) {
      const auto step = parse_double(cells[0]);
      const auto epoch = cells.size() > 1 ? parse_int(cells[1]) : std::nullopt;
      if (!step || !epoch || *epoch < 0) return;
      steps = std::max(steps, *step / (static_cast<double>(*epoch) + 1));
      has_ended_one = has_ended_one || *epoch > 0;
    });
  } catch (const Error&) {
    return 0;
  }
  return has_ended_one ? steps : 0;
}

/// For each other axis of the curves, points that lead there from the step.
Json describe_axes(const RunView& run, const Timeline& line) {
  constexpr std::size_t kMostKnots = 200;
  Json axes = Json::object();
  if (const double steps = steps_an_epoch(run); steps > 0)
    axes["epoch"] = Json::array({Json::array({0, 0}), Json::array({steps, 1})});
  if (line.clock.size() < 2) return axes;
  for (const Stretch& part : thin(line.clock, kMostKnots))
    axes["time"].push_back(Json::array({part.last_x, number(part.high)}));
  return axes;
}

void add_starts(const RunView& run, Json& json) {
  Json starts = Json::array();
  Json restarts = Json::array();
  for (const RunStart& start : run.info.starts) {
    if (run.is_restart(starts.size())) restarts.push_back(start.step);
    starts.push_back({{"time", start.time},
                      {"step", start.step},
                      {"command_line", start.command_line},
                      {"versions", start.versions},
                      {"git_commit", start.git_commit},
                      {"hosts", start.hosts},
                      {"devices", start.devices},
                      {"world_size", start.world_size},
                      {"job_id", start.job_id}});
  }
  if (const auto& summary = run.state.summary;
      starts.empty() && summary && summary->resumed_from_step > 0) {
    restarts.push_back(summary->resumed_from_step);
  }
  json["failures"] = describe_setbacks(run.setbacks, run.seconds_run());
  json["starts"] = starts;
  json["restarts"] = restarts;
}

Json describe_run(const RunView& run, std::size_t most_points) {
  const Timeline line = make_timeline(run);
  const std::size_t most = std::clamp(most_points / (run.curves.size() + line.curves.size() + 1),
                                      kFewestPointsInCurve, kMostPointsInCurve);
  Json json = {{"name", run.info.name},
               {"path", run.directory.string()},
               {"status", run.state.status},
               {"problems", run.problems},
               {"step", run.step()},
               {"metrics", Json::object()},
               {"options", Json::object()},
               {"curves", describe_curves(run.curves, most)},
               {"system", describe_curves(line.curves, most)},
               {"best", describe_best(run)},
               {"axes", describe_axes(run, line)},
               {"media", Json::array()},
               {"restart_seconds", line.restarts},
               {"shares", describe_shares(line)},
               {"classes", Json::array()}};
  if (const auto total = run.total_steps()) json["total_steps"] = *total;
  if (const auto ranks = run.world_size()) json["world_size"] = *ranks;
  if (const auto rate = run.samples_per_second()) json["samples_per_second"] = *rate;
  if (line.seconds > 0) json["seconds"] = line.seconds;
  if (run.state.summary && !run.state.summary->error.empty()) {
    json["problems"].push_back(run.state.summary->error);
  }
  for (const auto& [name, value] : run.metrics()) json["metrics"][name] = number(value);
  for (const auto& [name, value] : run.info.options) {
    json["options"][name] = value == "null" ? Json() : Json(option_text(value));
  }
  add_starts(run, json);
  return json;
}

/// Runs that share a name go by their paths.
void tell_apart(Json& runs) {
  std::multiset<std::string> names;
  for (const Json& run : runs) names.insert(run["name"].get<std::string>());
  for (Json& run : runs) {
    if (names.count(run["name"].get<std::string>()) > 1) run["name"] = run["path"];
  }
}

}  // namespace

Json number(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "∞" : "-∞";
  if (std::abs(value) >= 1e5) return std::round(value);
  return parse_double(fmt::format("{:.8g}", value)).value_or(value);
}

Json describe_runs(const std::vector<Path>& run_dirs) {
  Json runs = Json::array();
  for (const Path& run_dir : run_dirs) {
    runs.push_back(describe_run(view_run(run_dir), kMostPoints / run_dirs.size()));
    if (runs.size() <= kMostRunsInDetail) add_details(run_dir, runs.back());
  }
  tell_apart(runs);
  return runs;
}

}  // namespace lockstep::report
