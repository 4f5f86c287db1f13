#pragma once
#include <functional>
#include <map>
#include <set>
#include <string>

#include "base/os/files.h"
#include "options/settings.h"
#include "train/data_source.h"
#include "train/position.h"

namespace lockstep {

/// --init-weights. Only rank 0 calls the functions.
struct InitialWeights {
  std::string path{};          ///< Empty unless this start names some.
  std::string earlier_path{};  ///< As the run's last start had it.
  /// Loads them into the model, and returns their hash.
  std::function<std::string()> load{};
  /// The hash alone. Empty if they cannot be read, since a resume does not need them.
  std::function<std::string()> hash{};
};

/// What a fit trains on, starts from and is recorded with.
struct FitInputs {
  DataSources train{};
  DataSources validation{};
  Path ckpt_path{};
  InitialWeights initial_weights{};
  Settings settings{};
  std::set<std::string> set_in_code{};
  // For guest models.
  std::map<std::string, std::string> fixed{};  ///< What else a resume must not change.
  Position position{};                         ///< Where to begin without a checkpoint.
};

}  // namespace lockstep
