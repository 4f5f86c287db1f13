#pragma once
#include <lockstep/data.h>

#include "run/directory/start.h"
#include "train/resume/run_record.h"

namespace lockstep {

/// All that a checkpoint holds.
struct Snapshot {
  RunRecord record;
  NamedTensors model;
  NamedTensors optimizer;  ///< On rank 0 alone.
  NamedTensors state;
  Path directory{};                    ///< Where it was read from.
  StartKind kind = StartKind::kFresh;  ///< What that is to the run.
  std::string monitor{};               ///< The metric that ranked it.
  bool has_own_weights = false;        ///< `model` and `optimizer` are copies on the host.
};

}  // namespace lockstep
