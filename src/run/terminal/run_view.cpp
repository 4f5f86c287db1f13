#include "run/terminal/run_view.h"

#include <lockstep/error.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "run/files/layout.h"

namespace lockstep {
namespace {

std::span<const SystemSample> since_newest_start(const RunView& run) {
  if (run.info.starts.empty()) return run.samples;
  const auto earlier = [&](const SystemSample& sample) {
    return sample.time < run.info.starts.back().time;
  };
  return {std::ranges::find_if(std::views::reverse(run.samples), earlier).base(),
          run.samples.end()};
}

}  // namespace

std::int64_t RunView::step() const {
  // A failure that no rank lived to report has a summary with step 0.
  if (state.summary && state.summary->step > 0) return state.summary->step;
  std::int64_t newest = info.starts.empty() ? 0 : info.starts.back().step;
  if (const auto recent = since_newest_start(*this); !recent.empty()) newest = recent.back().step;
  for (const auto& [name, points] : curves) {
    newest = std::max(newest, static_cast<std::int64_t>(std::min(points.back().x, 0x1p62)));
  }
  return newest;
}

std::optional<std::int64_t> RunView::total_steps() const {
  const auto recent = since_newest_start(*this);
  return recent.empty() ? std::nullopt : recent.back().total_steps;
}

std::optional<int> RunView::world_size() const {
  if (!info.starts.empty()) return info.starts.back().world_size;
  return state.summary ? std::optional(state.summary->world_size) : std::nullopt;
}

bool RunView::is_restart(std::size_t start) const {
  const std::vector<RunStart>& starts = info.starts;
  if (start == 0 || !starts[start].follows_end) return start > 0;
  return starts[start].step != (start + 1 < starts.size() ? starts[start + 1].step : step());
}

std::int64_t RunView::restarts() const {
  std::int64_t count = 0;
  for (std::size_t start = 0; start < info.starts.size(); ++start)
    count += is_restart(start) ? 1 : 0;
  return count;
}

std::map<std::string, double> RunView::metrics() const {
  std::map<std::string, double> last;
  for (const auto& [name, points] : curves) last[name] = points.back().y;
  if (!state.summary) return last;
  for (const auto& [name, value] : state.summary->metrics) {
    // The summary cannot tell an infinity from NaN.
    if (std::isfinite(value) || !std::isinf(last[name])) last[name] = value;
  }
  return last;
}

std::optional<double> RunView::samples_per_second() const {
  if (state.summary && state.summary->samples_per_second > 0) {
    return state.summary->samples_per_second;
  }
  const auto recent = since_newest_start(*this);
  return recent.empty() ? std::nullopt : std::optional(recent.back().samples_per_second);
}

std::optional<double> RunView::seconds_left() const {
  const auto total = total_steps();
  if (state.status != "running" || !total) return std::nullopt;
  const auto recent = since_newest_start(*this);
  SystemSample first = recent.front();
  // The time before the first row includes warming up, and counts only if there is no other.
  if (first.step == recent.back().step && !info.starts.empty()) {
    first = {.time = info.starts.back().time, .step = info.starts.back().step};
  }
  const auto steps = static_cast<double>(recent.back().step - first.step);
  if (steps <= 0) return std::nullopt;
  return std::max(0.0,
                  (recent.back().time - first.time) / steps * static_cast<double>(*total - step()));
}

RunView view_run(const Path& run_dir) {
  RunView run{.directory = run_dir, .state = read_run_state(run_dir)};
  const auto attempt = [&](const auto& read) {
    try {
      read();
    } catch (const Error& error) {
      run.problems.emplace_back(error.what());
    }
  };
  attempt([&] { run.info = read_run_info(run_dir).value_or(RunInfo{}); });
  attempt([&] { run.curves = read_curves(run_dir); });
  attempt([&] { run.samples = read_system_samples(run_dir); });
  attempt([&] { run.setbacks = read_setbacks(run_dir); });
  if (run.info.options.empty()) run.info.options = read_hparams(run_dir);
  if (run.info.name.empty()) run.info.name = directory_name(run_dir);
  if (std::error_code absent;
      !run.state.summary && !run.state.alive && exists(run_dir / run_file::kSummary, absent)) {
    run.problems.push_back((run_dir / run_file::kSummary).string() +
                           " is not a summary that can be read");
  }
  return run;
}

}  // namespace lockstep
