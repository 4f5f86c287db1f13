#include "run/files/failures.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "base/error_text.h"
#include "base/json.h"
#include "base/os/file_time.h"
#include "base/secrets.h"
#include "base/text.h"
#include "run/files/append_lines.h"
#include "run/files/layout.h"
#include "run/loggers/provenance.h"
#include "run/report/curve.h"

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Setback, time, cause, resumed_step, steps_lost, seconds_lost)

namespace {

/// The furthest that it names. The one under way is not lost, as it never ended.
std::int64_t last_step_in(std::string_view cause) {
  constexpr std::string_view kWords = "at step ";
  std::int64_t last = 0;
  for (std::size_t at = cause.find(kWords); at != std::string_view::npos; at = cause.find(kWords)) {
    cause.remove_prefix(at + kWords.size());
    last = std::max(
        last, parse_int(cause.substr(0, cause.find_first_not_of("0123456789"))).value_or(0) - 1);
  }
  return last;
}

std::int64_t last_logged_step(const Path& run_dir) {
  std::int64_t last = 0;
  for (const auto& [name, points] : read_curves(run_dir))
    last = std::max(last, static_cast<std::int64_t>(std::min(points.back().x, 0x1p62)));
  return last;
}

/// A Python error begins with its rank, and ends with its cause.
std::string headline_of(const std::string& cause) {
  const std::vector<std::string> lines = split(trim(split_error(cause).cause), '\n');
  if (lines.empty()) return {};
  const std::string first(trim(lines.front()));
  return first.ends_with(':') && lines.size() > 1 ? fmt::format("{} {}", first, trim(lines.back()))
                                                  : first;
}

}  // namespace

void record_setback(const Path& run_dir, const std::string& cause, std::int64_t resumed_step) {
  const double now = unix_seconds();
  const auto info = read_run_info(run_dir);
  const double began =
      info && !info->starts.empty() ? std::min(info->starts.back().time, now) : now;
  const Path manifest = run_dir / run_file::kCheckpoints / "last/manifest.json";
  const double saved = std::clamp(modified_at(manifest), began, now);
  const Setback setback{
      .time = now,
      .cause = redact_message(cause),
      .resumed_step = resumed_step,
      .steps_lost =
          std::max({last_step_in(cause), last_logged_step(run_dir), resumed_step}) - resumed_step,
      .seconds_lost = now - saved};
  append_lines(run_dir / run_file::kFailures, std::string(trim(json_line(setback))) + '\n');
}

std::vector<Setback> read_setbacks(const Path& run_dir) {
  const Path file = run_dir / run_file::kFailures;
  if (std::error_code absent; !is_regular_file(file, absent)) return {};
  std::vector<Setback> setbacks;
  for (const std::string& line : split(read_file(file, std::size_t{256} << 20U), '\n')) {
    try {
      setbacks.push_back(parse_shallow_json(line).get<Setback>());
    } catch (const nlohmann::json::exception&) {  // NOLINT(bugprone-empty-catch): a torn line.
    }
  }
  return setbacks;
}

double running_seconds(const std::vector<RunStart>& starts,
                       const std::vector<SystemSample>& samples,
                       const std::vector<Setback>& setbacks) {
  double seconds = 0;
  auto sample = samples.begin();
  auto setback = setbacks.begin();
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const double next = i + 1 < starts.size() ? starts[i + 1].time : HUGE_VAL;
    double end = starts[i].time;
    for (; sample != samples.end() && sample->time < next; ++sample)
      end = std::max(end, sample->time);
    for (; setback != setbacks.end() && setback->time <= next; ++setback)
      end = std::max(end, setback->time);
    seconds += end - starts[i].time;
  }
  return seconds;
}

double useful_share(const std::vector<Setback>& setbacks, double running_seconds) {
  double lost = 0;
  for (const Setback& one : setbacks) lost += one.seconds_lost;
  return lost > 0 ? 1 - lost / std::max(running_seconds, lost) : 1;
}

std::vector<std::string> describe_setbacks(const std::vector<Setback>& setbacks,
                                           double running_seconds) {
  constexpr std::size_t kMostShown = 10;
  if (setbacks.empty()) return {};
  std::int64_t steps = 0;
  double seconds = 0;
  for (const Setback& one : setbacks) {
    steps += one.steps_lost;
    seconds += one.seconds_lost;
  }
  std::vector<std::string> lines{
      fmt::format("came through {}, losing {} and {:.0f} s; {:.0f}% of the time was useful",
                  count_of(std::ssize(setbacks), "failure"), count_of(steps, "step"), seconds,
                  100 * useful_share(setbacks, running_seconds))};
  if (setbacks.size() > kMostShown)
    lines.push_back(fmt::format("  the last {}; {} has all:", kMostShown, run_file::kFailures));
  for (const Setback& one : std::span(setbacks).last(std::min(setbacks.size(), kMostShown))) {
    lines.push_back(fmt::format("  {} and {:.0f} s: {}", count_of(one.steps_lost, "step"),
                                one.seconds_lost, headline_of(one.cause)));
  }
  return lines;
}

}  // namespace lockstep
