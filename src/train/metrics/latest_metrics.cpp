#include "train/metrics/latest_metrics.h"

#include <lockstep/error.h>

#include "base/text.h"

namespace lockstep {

void LatestMetrics::post(const Metrics& values) {
  for (const auto& [name, value] : values) latest[name] = fresh[name] = value;
}

std::optional<double> LatestMetrics::monitored(const std::string& name) const {
  if (const auto found = fresh.find(name); found != fresh.end()) return found->second;
  Metrics known = latest;
  known.insert(pending.begin(), pending.end());
  if (awaiting_validation || known.contains(name)) return std::nullopt;
  std::vector<std::string> names;
  for (const auto& entry : known) names.push_back(entry.first);
  throw UsageError("the metric '" + name + "' is monitored, but nothing logs it",
                   names.empty() ? "log it" : "monitor one of " + join(names, ", "));
}

}  // namespace lockstep
