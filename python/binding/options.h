#pragma once
#include <lockstep/options.h>

#include <map>
#include <string>
#include <vector>

#include "options/settings.h"
#include "train/runtime/host.h"

namespace lockstep::python {

/// A Python Trainer's options, as far as the engine acts on them or records them.
struct Options {
  /// `recorded` are Lightning's own, as JSON by flag name. Throws UsageError.
  Options(const std::vector<std::string>& flags, const std::map<std::string, std::string>& recorded,
          std::string program);

  [[nodiscard]] LaunchPlan plan(const Environment& env) const;

  TrainerOptions trainer;
  RuntimeOptions runtime;
  Settings settings;
};

}  // namespace lockstep::python
