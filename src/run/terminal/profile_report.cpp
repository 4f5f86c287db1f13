#include "run/terminal/profile_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/text.h"

namespace lockstep {
namespace {

// A straggler takes this much longer than its peers, which costs this share of the steps' time.
constexpr double kStragglerRatio = 1.25;
constexpr double kStragglerCost = 0.1;

constexpr auto kRemedies = std::to_array<const char*>({
    "raise --num-workers, or put the files on a faster disk",
    "add threads or ranks, or use a smaller model",
    "add threads or ranks, or use a smaller model",
    "use a larger batch or --accumulate-grad-batches, and see `lockstep doctor`",
    "use a larger batch or --accumulate-grad-batches",
    "save less often, or to a faster disk",
    "validate less often, or set --limit-val-batches",
    "look at the hooks and callbacks",
});
static_assert(kRemedies.size() == kActivityNames.size());

constexpr std::array kOwnWork = {Activity::kData, Activity::kForward, Activity::kBackward,
                                 Activity::kOptimizer};

double seconds_in(const ActivityTimes& times, Activity activity) {
  return times.at(static_cast<std::size_t>(activity));
}

double own_work(const ActivityTimes& times) {
  double sum = 0;
  for (const Activity activity : kOwnWork) sum += seconds_in(times, activity);
  return sum;
}

double total(const ActivityTimes& times) {
  return std::accumulate(times.begin(), times.end(), 0.0);
}

int busiest(const std::vector<ActivityTimes>& ranks) {
  return static_cast<int>(std::ranges::max_element(ranks, {}, own_work) - ranks.begin());
}

/// The rank in the middle of all but the busiest. Requires two ranks.
ActivityTimes typical_peer(std::vector<ActivityTimes> ranks) {
  std::ranges::sort(ranks, {}, own_work);
  return ranks[(ranks.size() - 1) / 2];
}

std::string describe_straggler(const std::vector<ActivityTimes>& ranks,
                               const std::vector<std::string>& hosts) {
  const auto rank = find_straggler(ranks);
  if (!rank) return "none";
  const ActivityTimes& slow = ranks[*rank];
  const ActivityTimes peer = typical_peer(ranks);
  const Activity worst = std::ranges::max(kOwnWork, {}, [&](Activity activity) {
    return seconds_in(slow, activity) - seconds_in(peer, activity);
  });
  return fmt::format(
      "rank {} on {}, with {:.3f} s of work where others have {:.3f} s; it loses most in {}", *rank,
      hosts[*rank], own_work(slow), own_work(peer),
      kActivityNames.at(static_cast<std::size_t>(worst)));
}

std::string json_text(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

Activity activity_of(std::string_view phase) {
  if (phase == "loading data") return Activity::kData;
  if (phase == "training step") return Activity::kForward;
  if (phase == "backward pass") return Activity::kBackward;
  if (phase == "exchange") return Activity::kExchange;
  if (phase == "optimizer step") return Activity::kOptimizer;
  if (phase.ends_with("checkpoint")) return Activity::kCheckpoint;
  if (phase.find("validation") != std::string_view::npos) return Activity::kValidation;
  return Activity::kOther;
}

std::optional<int> find_straggler(const std::vector<ActivityTimes>& ranks) {
  if (ranks.size() < 2) return std::nullopt;
  const int rank = busiest(ranks);
  const double slow = own_work(ranks[rank]);
  const double usual = own_work(typical_peer(ranks));
  const double steps = slow + seconds_in(ranks[rank], Activity::kExchange);
  const bool clear = slow > kStragglerRatio * usual && slow - usual > kStragglerCost * steps;
  return clear ? std::optional(rank) : std::nullopt;
}

std::string format_profile(const std::vector<ActivityTimes>& ranks,
                           const std::vector<std::string>& hosts, std::int64_t steps) {
  std::string text = fmt::format("Profile of {}, in seconds\nrank", count_of(steps, "step"));
  for (const char* const name : kActivityNames) text += fmt::format(" {:>10}", name);
  text += fmt::format(" {:>10}\n", "total");
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    text += fmt::format("{:>4}", rank);
    for (const double seconds : ranks[rank]) text += fmt::format(" {:>10.3f}", seconds);
    text += fmt::format(" {:>10.3f}\n", total(ranks[rank]));
  }
  // On the other ranks, the exchange includes waiting for this one.
  ActivityTimes pace = ranks[busiest(ranks)];
  // This one in turn waits there while rank 0 saves.
  constexpr auto kSaving = static_cast<std::size_t>(Activity::kCheckpoint);
  double& exchange = pace[static_cast<std::size_t>(Activity::kExchange)];
  const double waited = std::clamp(ranks[0][kSaving] - pace[kSaving], 0.0, exchange);
  exchange -= waited;
  pace[kSaving] += waited;
  const auto worst = std::ranges::max_element(pace) - pace.begin();
  return text + fmt::format("bottleneck: {} ({:.0f}% of the time); {}\nstraggler: {}",
                            kActivityNames.at(worst),
                            100 * pace.at(worst) / std::max(total(pace), 1e-9), kRemedies.at(worst),
                            describe_straggler(ranks, hosts));
}

std::string trace_events(int rank, std::string_view host, const std::vector<TraceSpan>& spans) {
  std::string text =
      fmt::format(R"({{"ph":"M","name":"process_name","pid":{},"args":{{"name":{}}}}})", rank + 1,
                  json_text(fmt::format("rank {} on {}", rank, host)));
  for (const TraceSpan& span : spans) {
    // Viewers keep process 0 for the kernel, and nest one thread's spans by their times.
    text += fmt::format(
        ",\n"
        R"({{"ph":"X","name":{},"cat":"{}","pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f}}})",
        json_text(span.name), span.is_operator ? "operator" : "phase", rank + 1, rank + 1,
        static_cast<double>(span.begin_ns) / 1e3,
        static_cast<double>(span.end_ns - span.begin_ns) / 1e3);
  }
  return text;
}

std::string trace_file(std::vector<std::string> events) {
  std::erase(events, "");
  return "{\"traceEvents\":[\n" + join(events, ",\n") + "\n]}\n";
}

}  // namespace lockstep
