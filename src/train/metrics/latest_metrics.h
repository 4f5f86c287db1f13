#pragma once
#include <lockstep/metrics.h>

#include <optional>
#include <string>

namespace lockstep {

/// The merged metrics, which are the same on every rank.
struct LatestMetrics {
  Metrics latest;
  Metrics fresh;    ///< Those measured at the current step.
  Metrics pending;  ///< Those that the current epoch will report when it ends.

  bool awaiting_validation = false;  ///< Its first, and so some names, are still to come.

  void post(const Metrics& values);
  /// The fresh value, if there is one. Throws UsageError for a name that is nowhere.
  [[nodiscard]] std::optional<double> monitored(const std::string& name) const;
};

}  // namespace lockstep
