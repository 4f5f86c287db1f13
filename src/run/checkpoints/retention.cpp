#include "run/checkpoints/retention.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace lockstep {

RetentionPlan plan_retention(const std::vector<const Manifest*>& checkpoints,
                             const Retention& retention) {
  std::vector<std::size_t> by_age;
  std::string monitor;
  for (std::size_t i = 0; i < checkpoints.size(); ++i) {
    if (i + 1 < checkpoints.size() && checkpoints[i + 1]->step == checkpoints[i]->step) continue;
    if (checkpoints[i]->is_interim && i + 1 < checkpoints.size()) continue;
    by_age.push_back(i);
    if (!checkpoints[i]->monitor.empty()) monitor = checkpoints[i]->monitor;
  }

  std::vector<std::pair<double, std::size_t>> by_score;
  for (const std::size_t i : by_age) {
    const std::optional<double>& score = checkpoints[i]->score;
    if (!score || !std::isfinite(*score) || checkpoints[i]->monitor != monitor) continue;
    by_score.emplace_back(retention.higher_is_better ? -*score : *score, i);
  }
  std::ranges::sort(by_score);

  RetentionPlan plan{.keep = std::vector<bool>(checkpoints.size()), .best = by_age.back()};
  const bool keep_all = retention.keep_best < 0 || retention.keep_last < 0;
  // An interim one displaces none that was asked for.
  const auto newest = static_cast<std::size_t>(std::max(retention.keep_last, 1)) +
                      (checkpoints.back()->is_interim ? 1 : 0);
  for (std::size_t place = 0; place < by_age.size(); ++place) {
    plan.keep[by_age[place]] = keep_all || by_age.size() - place <= newest;
  }
  for (std::size_t place = by_score.size(); place-- > 0;) {
    const std::size_t i = by_score[place].second;
    if (std::cmp_less(place, retention.keep_best)) plan.keep[i] = true;
    if (plan.keep[i]) plan.best = i;
  }
  return plan;
}

}  // namespace lockstep
