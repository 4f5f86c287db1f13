#include "cluster/link/slow_rank.h"

#include <fmt/format.h>

#include <algorithm>

namespace lockstep {
namespace {

// A window has both, so that one save or validation cannot decide it.
constexpr Seconds kLeastWindow{5};
constexpr std::int64_t kLeastSteps = 10;
constexpr int kSteadyWindows = 4;
constexpr double kSlowRatio = 1.25;
constexpr double kLeastLoss = 0.15;  // Of the time, or it does not matter.

}  // namespace

std::optional<std::string> SlowRankWatch::observe(const std::vector<RankView>& ranks, Seconds now) {
  const std::int64_t step = ranks.front().report.step;
  const bool has_window = !first_.empty() && first_step_ > 0 && step >= first_step_;
  if (ranks.size() < 2 ||
      (has_window && (now - began_ < kLeastWindow || step - first_step_ < kLeastSteps))) {
    return std::nullopt;
  }
  std::vector<double> working;  // Each rank's share of the time.
  first_.resize(ranks.size());
  for (const RankView& view : ranks) {
    const Reading first = std::exchange(first_[view.rank], {view.heard_at, view.report.waited});
    working.push_back(1 - (view.report.waited - first.waited) /
                              std::max(view.heard_at - first.at, Seconds{1e-3}));
  }
  began_ = now;
  first_step_ = step;
  if (!has_window) return std::nullopt;

  const auto slowest = static_cast<int>(std::ranges::max_element(working) - working.begin());
  const double most = working[slowest];
  std::ranges::sort(working);
  const double usual = working[(working.size() - 1) / 2];
  const bool is_slow = most > kSlowRatio * usual && most - usual > kLeastLoss;
  windows_ = !is_slow ? 0 : std::exchange(suspect_, slowest) == slowest ? windows_ + 1 : 1;
  if (windows_ < kSteadyWindows || !named_.insert(slowest).second) return std::nullopt;
  return fmt::format(
      "rank {} on host {} is steadily slower than the rest: it works {:.0f}% of the time, and they "
      "{:.0f}%\n  fix: look for other work on that host, or for an uneven share of the batch; "
      "--profiler simple shows where its time goes",
      slowest, ranks[slowest].host, 100 * most, 100 * std::max(usual, 0.0));
}

}  // namespace lockstep
